//! Names that end in a branch or a tag, as `db.t.branch_audit` and `db.t.tag_v1` do.

use boathouse_base::error::{Error, Result};
use boathouse_base::schema::fold;
use boathouse_sql::Name;
use boathouse_table::{AsOf, MAIN_BRANCH, RefKind, TableRef};

use crate::names::{self, Address};
use crate::{Engine, Session};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RefName {
    pub kind: RefKind,
    /// In lower case, since it matches in any case as the rest of a name does.
    pub name: String,
}

/// Takes the branch or the tag off the end of `name`. A name that starts with a catalog has one only as a fourth part,
/// since a table may be called `branch_office`. A hidden catalog counts as none, so that no error tells of it.
pub(crate) async fn take_ref(engine: &Engine, session: &Session, name: &mut Name) -> Result<Option<RefName>> {
    let last = fold(name.last());
    let parse = |kind: RefKind| Some(RefName { kind, name: last.strip_prefix(&format!("{kind}_"))?.into() });
    let Some(found) = parse(RefKind::Branch).or_else(|| parse(RefKind::Tag)) else { return Ok(None) };
    let is_ref = match name.0.as_slice() {
        [first, _, _] => names::spelled(engine.catalog_names(session).await?, first).is_none(),
        parts => parts.len() == 4,
    };
    Ok(name.0.pop_if(|_| is_ref).map(|_| found))
}

/// Like [`names::address`], for a statement that reads or writes rows, and so may name a branch or a tag.
pub(crate) async fn address(engine: &Engine, session: &Session, name: &Name) -> Result<Address> {
    let mut name = name.clone();
    let reference = take_ref(engine, session, &mut name).await?;
    Ok(names::address(engine, session, &name).await?.at(reference))
}

/// Any other statement would change the whole table, which is not what such a name asks for.
pub(crate) async fn refuse_ref(engine: &Engine, session: &Session, name: &Name) -> Result<()> {
    let mut table = name.clone();
    take_ref(engine, session, &mut table).await?.map_or(Ok(()), |RefName { kind, .. }| {
        Err(Error::invalid(format!("{name} names a {kind} of table {table}, and this statement takes a table")))
    })
}

impl Address {
    pub fn at(self, reference: Option<RefName>) -> Self {
        Self { reference: reference.filter(|it| it.kind == RefKind::Tag || it.name != MAIN_BRANCH), ..self }
    }
}

impl RefName {
    /// From the table's latest state. A tag's state is read-only.
    pub async fn open(&self, table: &TableRef) -> Result<TableRef> {
        let Self { kind, name } = self;
        if *kind == RefKind::Branch {
            table.check_has_branches()?;
        }
        let mut refs = table.refs().await?;
        refs.retain(|it| it.kind() == *kind && fold(&it.name) == *name);
        match refs.as_slice() {
            [] => Err(Error::not_found(format!("table {} has no {kind} '{name}'", table.name()))),
            [only] if only.is_branch => table.on_branch(&only.name),
            [only] => table.as_of(&AsOf::Tag(only.name.clone())).await,
            [first, second, ..] => Err(Error::invalid(format!(
                "{self} could mean '{}' or '{}' of table {}. FOR VERSION AS OF takes the exact name.",
                first.name,
                second.name,
                table.name()
            ))),
        }
    }
}

impl std::fmt::Display for RefName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}_{}", self.kind, self.name)
    }
}
