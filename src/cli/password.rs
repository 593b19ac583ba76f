//! Asking for passwords, and `boathouse hash-password`.

use std::io::IsTerminal;

use boathouse_base::error::{Error, Result};
use boathouse_flight::hash_password;

use super::terminal;

pub fn ask(prompt: &str) -> Result<String> {
    rpassword::prompt_password(prompt).map_err(|error| Error::invalid(format!("cannot ask for the password: {error}")))
}

pub fn print_hash() -> Result<()> {
    let password = if std::io::stdin().is_terminal() {
        let password = ask("Password: ")?;
        if password != ask("Once more: ")? {
            return Err(Error::invalid("the two passwords differ. Try again."));
        }
        password
    } else {
        let line = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        line.trim_start_matches('\u{feff}').to_owned()
    };
    if password.is_empty() {
        return Err(Error::invalid("the password is empty. Type one, or give it on standard input."));
    }
    terminal::print_line(&hash_password(&password)?)
}
