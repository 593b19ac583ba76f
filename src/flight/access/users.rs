//! The users file: names, Argon2 password hashes, roles and grants.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use argon2::password_hash::SaltString;
use argon2::{Algorithm, Argon2, Params, PasswordHash, PasswordHasher, PasswordVerifier};
use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_base::toml_file;
use boathouse_engine::{Grants, Role};
use serde::Deserialize;

use super::throttle::Throttle;

/// An Argon2 hash for the users file.
pub fn hash_password(password: &str) -> Result<String> {
    let salt = SaltString::encode_b64(&rand::random::<[u8; 16]>()).map_err(Error::internal)?;
    Ok(Argon2::default().hash_password(password.as_bytes(), &salt).map_err(Error::internal)?.to_string())
}

pub struct Users {
    /// Each with the hash of their password.
    users: BTreeMap<String, (String, Grants)>,
    throttle: Throttle,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UsersFile {
    #[serde(default)]
    users: BTreeMap<String, User>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct User {
    password: String,
    role: Option<RoleName>,
    #[serde(default)]
    grants: BTreeMap<String, RoleName>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RoleName(Role);

impl TryFrom<String> for RoleName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        Role::parse(&name).map(Self).ok_or("the role must be none, reader, writer or admin")
    }
}

impl Users {
    pub fn load(path: &Path) -> Result<Self> {
        let users = toml_file::read(path).and_then(|text| Self::parse(&text));
        users.map_err(|error| error.context(format!("users file {}", path.display())))
    }

    fn parse(text: &str) -> Result<Self> {
        let file: UsersFile = toml_file::parse(text).map_err(|error| Error::invalid(format!("{error} {LAYOUT}")))?;
        if file.users.is_empty() {
            return Err(Error::invalid(format!("there is no user. {LAYOUT}")));
        }
        let (mut users, throttle) = (BTreeMap::new(), Throttle::default());
        for (name, user) in file.users {
            if name.contains(':') {
                return Err(Error::invalid(format!("user '{name}' could never sign in: a name cannot hold ':'")));
            }
            if !is_argon2_hash(&user.password) {
                return Err(Error::invalid(format!(
                    "the password of '{name}' is not an Argon2 hash. Make one with `boathouse hash-password`."
                )));
            }
            if user.role.is_none() && user.grants.is_empty() {
                return Err(Error::invalid(format!("user '{name}' has neither a role nor grants. {LAYOUT}")));
            }
            let granted = user.grants.into_iter().map(|(database, role)| (database, role.0));
            let grants = Grants::new(user.role.map_or(Role::None, |role| role.0), granted);
            let grants = grants.map_err(|error| error.context(format!("user '{name}'")))?;
            users.insert(name, (user.password, grants));
        }
        throttle.calibrate(|| users.values().next().is_some_and(|(hash, _)| is_password("", hash)));
        Ok(Self { users, throttle })
    }

    /// A misspelt grant of `none` would keep nobody out. It is no error, since a catalog can be created later.
    pub fn warn_of_missing_catalogs(&self, existing: &[String]) {
        for (user, (_, grants)) in &self.users {
            for catalog in grants.catalogs().filter(|name| !existing.iter().any(|it| fold(it) == **name)) {
                tracing::warn!(user, catalog, "a grant names a catalog that does not exist");
            }
        }
    }

    /// What the user may do, if the password is right.
    pub async fn verify(&self, address: Option<IpAddr>, name: &str, password: String) -> Result<Option<Grants>> {
        let user = self.users.get(name);
        let verify = user.map(|(hash, _)| hash.clone()).map(|hash| move || is_password(&password, &hash));
        let matches = self.throttle.attempt(address, name, verify).await?;
        Ok(user.filter(|_| matches).map(|(_, grants)| grants.clone()))
    }
}

const LAYOUT: &str =
    r#"Each user is a table [users.NAME] with a `password`, and a `role` or `grants = { "iceberg.gold" = "reader" }`."#;

fn is_password(password: &str, hash: &str) -> bool {
    PasswordHash::new(hash).is_ok_and(|hash| Argon2::default().verify_password(password.as_bytes(), &hash).is_ok())
}

fn is_argon2_hash(text: &str) -> bool {
    PasswordHash::new(text).is_ok_and(|hash| {
        hash.hash.is_some() && Algorithm::try_from(hash.algorithm).is_ok() && Params::try_from(&hash).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_name_has_a_time_to_wait_before_anyone_has_signed_in() {
        let text = format!("[users.a]\npassword = '{}'\nrole = 'admin'", hash_password("hunter2").unwrap());
        assert!(!Users::parse(&text).unwrap().throttle.hash_time().is_zero());
    }

    #[test]
    fn a_grant_that_would_not_hold_as_written_is_refused() {
        let hash = hash_password("hunter2").unwrap();
        for (rights, expected) in [
            ("", "neither a role nor grants"),
            ("grants = { gold = 'reader' }", "must name catalog.database"),
            ("grants = { 'iceberg.g*' = 'none' }", "must name catalog.database"),
            ("grants = { iceberg.gold = 'reader' }", "line 3"),
            ("grants = { 'iceberg.gold' = 'admin' }", "must be none, reader or writer"),
            ("grants = { 'iceberg.gold' = 'none', 'iceberg.GOLD' = 'writer' }", "given twice"),
            ("role = 'admin'\ngrants = { 'iceberg.gold' = 'none' }", "would not hold for an admin"),
        ] {
            let message = Users::parse(&format!("[users.a]\npassword = '{hash}'\n{rights}")).err().unwrap().to_string();
            assert!(message.contains(expected), "{rights}: {message}");
        }
    }

    #[test]
    fn a_bad_file_is_refused_without_quoting_a_password() {
        for (text, expected) in [
            ("", "there is no user"),
            ("[users.a]\npassword = 'hunter2'\nrole = 'admin'", "not an Argon2 hash"),
            ("[users.a]\npassword = 'hunter2'\nrole = 'root'", "line 3: the role must be"),
            ("[users.a]\npassword = 'hunter2\nrole = 'admin'", "line 2"),
            ("[users]\na = 'hunter2'", "line 2: wrong type of value"),
            ("[users.'a:b']\npassword = 'hunter2'\nrole = 'admin'", "cannot hold ':'"),
        ] {
            let message = Users::parse(text).err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}
