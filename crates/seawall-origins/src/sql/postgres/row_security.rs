//! Row-level security hides rows without an error, so they would be cached as absent.

use std::sync::Arc;

use crate::Failure;
use crate::sql::Database;
use crate::sql::dialect::nested;
use crate::sql::statement::{Shape, Statement, cell};

/// A table on which row-level security applies to a query.
struct Secured {
    table: String,
    /// Seawall's user, or the owner of the view through which it reads the table.
    role: String,
    has_policy: bool,
    has_data: bool,
}

/// Fails if `query` reads a table of which no policy lets it see any row.
pub(in crate::sql) async fn check_row_security(
    database: &Arc<Database>,
    query: &Statement,
) -> Result<(), Failure> {
    let tables = secured_tables(database, query).await?;
    tables.iter().find(|table| !table.has_policy).map_or(Ok(()), |table| Err(table.refusal()))
}

/// Fails if `query`, which gave no rows, reads a table whose policies may be the cause.
pub(in crate::sql) async fn check_emptiness(
    database: &Arc<Database>,
    query: &Statement,
) -> Result<(), Failure> {
    let tables = secured_tables(database, query).await?;
    tables.iter().find(|table| table.has_data).map_or(Ok(()), |table| Err(table.refusal()))
}

impl Secured {
    fn refusal(&self) -> Failure {
        let Self { table, role, .. } = self;
        Failure::Mistake(format!(
            "row-level security hides every row of {table} from {role}; \
             add a policy such as CREATE POLICY seawall ON {table} FOR SELECT TO {role} USING (true)"
        ))
    }
}

/// PostgreSQL locks each table that a statement names, also beneath views. So a statement that
/// holds `query`, without running it, finds those tables among its own locks.
async fn secured_tables(
    database: &Arc<Database>,
    query: &Statement,
) -> Result<Vec<Secured>, Failure> {
    let sql = format!(
        "WITH seawall_used AS (
             SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL
         )
         SELECT c.oid::regclass::text, r.oid::regrole::text,
             EXISTS (
                 SELECT FROM pg_policy p, unnest(p.polroles) grantee
                 WHERE p.polrelid = c.oid AND p.polpermissive AND p.polcmd IN ('r', '*')
                   AND CASE grantee WHEN 0 THEN true ELSE pg_has_role(r.oid, grantee, 'USAGE') END
             )::text,
             (pg_relation_size(c.oid) > 0 OR c.reltuples > 0)::text
         FROM pg_class c
         JOIN pg_roles r ON r.rolname = coalesce((
             SELECT pg_get_userbyid(v.relowner)
             FROM pg_depend d
             JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
             JOIN pg_class v ON v.oid = w.ev_class
             WHERE d.refobjid = c.oid AND v.relkind = 'v' AND v.oid IN (TABLE seawall_used)
               AND NOT EXISTS (
                   SELECT FROM pg_options_to_table(v.reloptions)
                   WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END
               )
             LIMIT 1
         ), current_user)
         WHERE c.relrowsecurity AND c.oid IN (TABLE seawall_used)
           AND NOT EXISTS (
               SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN (TABLE seawall_used)
           )
           AND NOT r.rolsuper AND NOT r.rolbypassrls
           AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE'))
           AND NOT EXISTS (SELECT FROM {} q LIMIT 0)",
        nested(&query.sql)
    );
    let statement = Statement { sql, parameters: query.parameters.clone(), shape: Shape::Text };
    let rows = match database.all(statement).await {
        // The user may not read the catalog. That is no reason to refuse a route.
        Err(Failure::Mistake(_)) => Vec::new(),
        rows => rows?,
    };
    let tables = rows.into_iter().map(|mut row| Secured {
        table: cell(&mut row, 0),
        role: cell(&mut row, 1),
        has_policy: cell(&mut row, 2) == "true",
        has_data: cell(&mut row, 3) == "true",
    });
    Ok(tables.collect())
}
