//! The statements on the catalog's two tables. They run unchanged on SQLite and PostgreSQL.

use boathouse_base::error::{Error, ErrorKind, Result};
use boathouse_storage::{Storage, is_within};
use boathouse_table::{Properties, TableName};

use super::address::Address;
use super::damage::SqliteFile;
use super::database::Database;
use super::homes::WarehouseLocations;
use crate::parent;

const CREATE_TABLES: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name))",
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255), property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key))",
];

/// Takes the catalog, the database and the table as its first three arguments.
const THE_TABLE: &str = "catalog_name = $1 AND table_namespace = $2 AND table_name = $3";

const ONLY_VIEWS: &str = "AND iceberg_type = 'VIEW'";
/// Java lets a table imply its database.
const DATABASES: &str = "SELECT namespace AS name FROM iceberg_namespace_properties WHERE catalog_name = $1
    UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1";

const HAS_DATABASE: &str =
    "(EXISTS (SELECT 1 FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2)
    OR EXISTS (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2))";

const INSERT_PROPERTY: &str =
    "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)";

/// The row that makes a database exist, as in Java.
pub const EXISTS_PROPERTY: &str = "exists";

/// In `previous_metadata_location`, which no engine reads, for a table registered with `moved`.
const COPY_MARK: &str = "read-only copy";

pub struct Pointer {
    pub file: String,
    /// What the row holds, which in a moved warehouse is the file's old path.
    pub stored: String,
    pub is_copy: bool,
}

/// Moves a table's pointer from the metadata file `old` to `new`.
pub struct Swap<'a> {
    pub name: &'a TableName,
    pub old: &'a str,
    pub new: &'a str,
}

pub struct Rows {
    database: Database,
    catalog: String,
    /// Catalogs from before Iceberg had views lack the column `iceberg_type`.
    has_types: bool,
    homes: WarehouseLocations,
}

impl Rows {
    /// With `adopts_name`, a database that holds just one catalog is opened under that one's name.
    pub async fn open(
        address: &Address,
        catalog: &str,
        adopts_name: bool,
        warehouse: &str,
        storage: &Storage,
    ) -> Result<Self> {
        let file = match address {
            Address::Sqlite { path, is_default } => {
                Some(SqliteFile { path, is_default: *is_default, warehouse, storage })
            }
            Address::Postgres { .. } => None,
        };
        if let Some(file) = &file {
            file.check_before_connecting().await?;
        }
        let database = Database::connect(address).await?;
        if let Some(file) = &file {
            file.check_last_page(&database).await?;
        }
        let names =
            "SELECT catalog_name FROM iceberg_tables UNION SELECT catalog_name FROM iceberg_namespace_properties";
        // Looking first serves a role that may not create tables.
        let names = match database.select(names, &[]).await {
            Ok(names) => names,
            Err(error) => {
                match &file {
                    Some(file) if error.to_string().contains("no such table") => file.check_is_new().await?,
                    Some(_) => return Err(error),
                    None => {}
                }
                create_tables(&database).await.map(|()| Vec::new())?
            }
        };
        let catalog = match names.as_slice() {
            [[only]] if adopts_name => only.clone(),
            _ => catalog.into(),
        };
        let has_types = match database.select::<1>("SELECT iceberg_type FROM iceberg_tables WHERE 1 = 0", &[]).await {
            Err(error) if error.to_string().contains("iceberg_type") => false,
            probe => probe.map(|_| true)?,
        };
        let homes = match address {
            Address::Sqlite { path, .. } if is_within(path, warehouse) => {
                WarehouseLocations::record(&database, parent(path)).await?
            }
            _ => WarehouseLocations::default(),
        };
        Ok(Self { database, catalog, has_types, homes })
    }

    fn no_views(&self) -> &'static str {
        if self.has_types { "AND (iceberg_type = 'TABLE' OR iceberg_type IS NULL)" } else { "" }
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        Ok(self.database.select::<1>(&format!("{DATABASES} ORDER BY 1"), &[&self.catalog]).await?.into_flattened())
    }

    pub async fn has_database(&self, name: &str) -> Result<bool> {
        let found =
            self.database.select::<1>(&format!("SELECT 'yes' WHERE {HAS_DATABASE}"), &[&self.catalog, name]).await?;
        Ok(!found.is_empty())
    }

    pub async fn insert_database(&self, name: &str, properties: &Properties) -> Result<bool> {
        let sql = format!("{INSERT_PROPERTY} VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let mut runs = vec![vec![self.catalog.as_str(), name, EXISTS_PROPERTY, "true"]];
        runs.extend(properties.iter().map(|(key, value)| vec![self.catalog.as_str(), name, key, value]));
        self.database.change_all(&sql, &runs).await
    }

    pub async fn database_properties(&self, name: &str) -> Result<Properties> {
        let sql = "SELECT property_key, COALESCE(property_value, '') FROM iceberg_namespace_properties
            WHERE catalog_name = $1 AND namespace = $2 AND property_key <> $3";
        let rows = self.database.select(sql, &[&self.catalog, name, EXISTS_PROPERTY]).await?;
        Ok(rows.into_iter().map(|[key, value]| (key, value)).collect())
    }

    /// False if the database does not exist.
    pub async fn change_database_properties(&self, name: &str, set: &Properties, removed: &[String]) -> Result<bool> {
        let upsert = format!(
            "{INSERT_PROPERTY} SELECT $1, $2, $3, $4 WHERE {HAS_DATABASE}
            ON CONFLICT (catalog_name, namespace, property_key) DO UPDATE SET property_value = $4"
        );
        let mut runs = vec![vec![self.catalog.as_str(), name, EXISTS_PROPERTY, "true"]];
        runs.extend(set.iter().map(|(key, value)| vec![self.catalog.as_str(), name, key, value]));
        let exists = self.database.change_all(&upsert, &runs).await?;
        let delete =
            "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2 AND property_key = $3";
        for key in removed {
            self.database.change(delete, &[&self.catalog, name, key]).await?;
        }
        Ok(exists)
    }

    pub async fn delete_empty_database(&self, name: &str) -> Result<bool> {
        let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2
            AND NOT EXISTS (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2)";
        self.database.change(sql, &[&self.catalog, name]).await
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT table_name FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 {} ORDER BY 1",
            self.no_views()
        );
        Ok(self.database.select::<1>(&sql, &[&self.catalog, database]).await?.into_flattened())
    }

    pub async fn pointer(&self, name: &TableName) -> Result<Option<Pointer>> {
        let sql = format!(
            "SELECT metadata_location, COALESCE(previous_metadata_location, '') FROM iceberg_tables
            WHERE {THE_TABLE} {}",
            self.no_views()
        );
        let mut rows = self.database.select(&sql, &[&self.catalog, &name.database, &name.table]).await?;
        Ok(rows.pop().map(|[stored, previous]| match self.homes.moved(&stored) {
            Some(file) => Pointer { file, stored, is_copy: true },
            None => Pointer { file: stored.clone(), stored, is_copy: previous == COPY_MARK },
        }))
    }

    pub async fn metadata_files(&self) -> Result<Vec<(TableName, String)>> {
        // Other catalogs in this database may share the warehouse.
        let sql = "SELECT table_namespace, table_name, COALESCE(metadata_location, '') FROM iceberg_tables";
        let entry = |[database, table, file]: [String; 3]| {
            (TableName { database, table }, self.homes.moved(&file).unwrap_or(file))
        };
        Ok(self.database.select(sql, &[]).await?.into_iter().map(entry).collect())
    }

    /// Whether a table of any catalog in this database has a metadata file of this name, however its folder is spelled.
    pub async fn points_to(&self, file_name: &str) -> Result<bool> {
        let sql = "SELECT table_name FROM iceberg_tables
            WHERE substr(metadata_location, length(metadata_location) - length($1) + 1) = $1";
        let tables: Vec<[String; 1]> = self.database.select(sql, &[file_name]).await?;
        Ok(!tables.is_empty())
    }

    /// False if the table exists or its database does not.
    pub async fn insert_table(&self, name: &TableName, file: &str, is_copy: bool) -> Result<bool> {
        let (type_column, type_value) = if self.has_types { (", iceberg_type", ", 'TABLE'") } else { ("", "") };
        let sql = format!(
            "INSERT INTO iceberg_tables
                (catalog_name, table_namespace, table_name, metadata_location, previous_metadata_location{type_column})
            SELECT $1, $2, $3, $4, NULLIF($5, ''){type_value} WHERE {HAS_DATABASE} ON CONFLICT DO NOTHING"
        );
        let previous = if is_copy { COPY_MARK } else { "" };
        self.database.change(&sql, &[&self.catalog, &name.database, &name.table, file, previous]).await
    }

    /// The compare-and-swap that commits. It makes all the swaps or none.
    pub async fn swap(&self, swaps: &[Swap<'_>]) -> Result<bool> {
        let sql = format!(
            "UPDATE iceberg_tables SET metadata_location = $5, previous_metadata_location = $4
            WHERE {THE_TABLE} AND metadata_location = $4"
        );
        let mut runs = Vec::new();
        for Swap { name, old, new } in swaps {
            runs.push(vec![self.catalog.as_str(), &name.database, &name.table, old, new]);
        }
        self.database.change_all(&sql, &runs).await
    }

    pub async fn delete_table(&self, name: &TableName) -> Result<bool> {
        self.delete(name, self.no_views()).await
    }

    pub async fn rename_table(&self, from: &TableName, to: &TableName) -> Result<bool> {
        self.rename(from, to, self.no_views()).await
    }

    /// The name and the metadata file of each view.
    pub async fn views(&self, database: &str) -> Result<Vec<[String; 2]>> {
        let sql = "SELECT table_name, metadata_location FROM iceberg_tables
        WHERE catalog_name = $1 AND table_namespace = $2 AND iceberg_type = 'VIEW' ORDER BY 1";
        if self.has_types { self.database.select(sql, &[&self.catalog, database]).await } else { Ok(Vec::new()) }
    }

    /// Where a file lies now, if the warehouse has been moved.
    pub fn moved(&self, file: &str) -> Option<String> {
        self.homes.moved(file)
    }

    pub fn check_holds_views(&self) -> Result<()> {
        self.has_types.then_some(()).ok_or_else(|| Error::unsupported("this catalog's iceberg_tables has no column iceberg_type, which views need. Open it once in Spark with jdbc.schema-version = V1."))
    }

    /// False if the name is taken or the database does not exist.
    pub async fn insert_view(&self, name: &TableName, file: &str) -> Result<bool> {
        let sql = format!(
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
             SELECT $1, $2, $3, $4, 'VIEW' WHERE {HAS_DATABASE} ON CONFLICT DO NOTHING"
        );
        self.database.change(&sql, &[&self.catalog, &name.database, &name.table, file]).await
    }

    pub async fn delete_view(&self, name: &TableName) -> Result<bool> {
        self.delete(name, ONLY_VIEWS).await
    }

    pub async fn rename_view(&self, from: &TableName, to: &TableName) -> Result<bool> {
        self.rename(from, to, ONLY_VIEWS).await
    }

    async fn delete(&self, name: &TableName, type_filter: &str) -> Result<bool> {
        self.keep_database(&name.database).await?;
        let sql = format!("DELETE FROM iceberg_tables WHERE {THE_TABLE} {type_filter}");
        self.database.change(&sql, &[&self.catalog, &name.database, &name.table]).await
    }

    async fn rename(&self, from: &TableName, to: &TableName, type_filter: &str) -> Result<bool> {
        self.keep_database(&from.database).await?;
        let sql =
            format!("UPDATE iceberg_tables SET table_namespace = $4, table_name = $5 WHERE {THE_TABLE} {type_filter}");
        self.database.change(&sql, &[&self.catalog, &from.database, &from.table, &to.database, &to.table]).await
    }

    /// A database that only its tables imply must not vanish with the last of them.
    async fn keep_database(&self, name: &str) -> Result<()> {
        if self.has_database(name).await? {
            self.insert_database(name, &Properties::new()).await?;
        }
        Ok(())
    }
}

async fn create_tables(database: &Database) -> Result<()> {
    for statement in CREATE_TABLES {
        match database.change(statement, &[]).await {
            // In PostgreSQL, IF NOT EXISTS can still collide with another server's same statement.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => drop(created?),
        }
    }
    Ok(())
}
