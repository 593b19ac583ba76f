//! What a user may do: a role, and grants that take its place in single databases.

use std::collections::BTreeMap;

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    #[default]
    None,
    Reader,
    Writer,
    Admin,
}

impl Role {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::None, Self::Reader, Self::Writer, Self::Admin].into_iter().find(|role| role.name() == fold(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Admin => "admin",
        }
    }
}

/// In place of a database's name: all of the catalog's that have no grant of their own.
const EVERY_DATABASE: &str = "*";

#[derive(Clone, Debug)]
pub struct Grants {
    role: Role,
    /// By catalog and database, both folded.
    by_database: BTreeMap<String, BTreeMap<String, Role>>,
}

impl From<Role> for Grants {
    fn from(role: Role) -> Self {
        Self { role, by_database: BTreeMap::new() }
    }
}

impl Grants {
    /// `grants` are by `catalog.database`.
    pub fn new(role: Role, grants: impl IntoIterator<Item = (String, Role)>) -> Result<Self> {
        let mut all = Self::from(role);
        for (name, granted) in grants {
            let refuse = |cause: &str| Err(Error::invalid(format!("the grant on '{name}' {cause}")));
            let is_name = |part: &str| !part.is_empty() && !part.contains('*') && part.trim() == part;
            let parts = name
                .split_once('.')
                .filter(|(catalog, database)| is_name(catalog) && (is_name(database) || *database == EVERY_DATABASE));
            let Some((catalog, database)) = parts else { return refuse("must name catalog.database, or catalog.*") };
            if role == Role::Admin {
                return refuse("would not hold for an admin, who can reach any file");
            } else if granted == Role::Admin {
                return refuse("must be none, reader or writer, since an admin's rights reach beyond a database");
            } else if all.by_database.entry(fold(catalog)).or_default().insert(fold(database), granted).is_some() {
                return refuse("is given twice, since names match in any case");
            }
        }
        Ok(all)
    }

    pub fn role_in(&self, catalog: &str, database: &str) -> Role {
        let granted =
            self.by_database.get(&fold(catalog)).and_then(|all| all.get(&fold(database)).or(all.get(EVERY_DATABASE)));
        granted.copied().unwrap_or(self.role)
    }

    /// Whether some database of `catalog` can be read.
    pub fn sees_catalog(&self, catalog: &str) -> bool {
        let mut granted = self.by_database.get(&fold(catalog)).into_iter().flat_map(BTreeMap::values);
        self.role_in(catalog, EVERY_DATABASE) > Role::None || granted.any(|role| *role > Role::None)
    }

    /// Those that its grants name, in lower case.
    pub fn catalogs(&self) -> impl Iterator<Item = &String> {
        self.by_database.keys()
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// For what belongs to no database.
    pub fn require(&self, role: Role, action: &str) -> Result<()> {
        check(self.role, role, || action.into())
    }

    /// The first look at a statement, before it is known which databases it needs.
    pub(crate) fn require_somewhere(&self, role: Role, action: &str) -> Result<()> {
        let highest = self.by_database.values().flat_map(BTreeMap::values).copied().fold(self.role, Role::max);
        check(highest, role, || action.into())
    }

    pub(crate) fn require_catalog(&self, catalog: &str) -> Result<()> {
        let held = if self.sees_catalog(catalog) { Role::Reader } else { Role::None };
        check(held, Role::Reader, || format!("using catalog {catalog}"))
    }

    pub fn require_in(&self, role: Role, catalog: &str, database: &str) -> Result<()> {
        let verb = if role == Role::Reader { "reading" } else { "changing" };
        check(self.role_in(catalog, database), role, || format!("{verb} database {catalog}.{database}"))
    }
}

fn check(held: Role, needed: Role, action: impl FnOnce() -> String) -> Result<()> {
    if held >= needed {
        return Ok(());
    }
    Err(Error::permission_denied(format!(
        "{} needs the role {}, and yours is {}",
        action(),
        needed.name(),
        held.name()
    )))
}
