//! Reads what PostgreSQL's catalog says of the server, the publication and the followed tables.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{PUBLICATION, one_row};
use crate::Failure;
use crate::follow::source::garbled;
use crate::follow::{Reads, Subject};
use crate::sql::Dialect;
use crate::sql::postgres::{Primary, literal};

pub(super) struct Catalog {
    pub version: u32,
    pub server: Server,
    /// Each name that a subject gives, with the oid that it has now.
    names: Vec<(String, Option<u32>)>,
    /// Those relations and the ones in `read`, with all their partitions and other children.
    relations: Vec<Relation>,
    /// For each subject, the relations that its loads read, or why that isn't known.
    pub read: Vec<Result<Vec<u32>, String>>,
}

#[derive(Deserialize)]
pub(super) struct Server {
    /// Quoted, as are all names of roles and tables here.
    pub user: String,
    pub may_replicate: bool,
    pub is_rds: bool,
    pub is_standby: bool,
    pub wal_level: String,
    pub synchronous_standbys: String,
    pub max_senders: u32,
    pub max_slots: u32,
    pub publication: Option<Publication>,
}

#[derive(Deserialize)]
pub(super) struct Publication {
    pub has_every_operation: bool,
    pub is_via_root: bool,
    /// Its tables that have no replica identity, if it doesn't publish every operation.
    pub without_identity: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Relation {
    pub oid: u32,
    pub name: String,
    /// `pg_class.relkind`.
    pub kind: char,
    pub is_logged: bool,
    pub has_row_security: bool,
    pub children: Vec<u32>,
    pub columns: Vec<RelationColumn>,
    pub primary_key: Vec<String>,
    /// The columns that the log gives of an old row.
    pub identity: Vec<String>,
    pub is_published: bool,
    /// Our publication has a row filter or a column list for it.
    pub is_partly_published: bool,
    /// With another publication's column list, `REPLICA IDENTITY FULL` would make updates fail.
    pub has_other_column_list: bool,
    /// Only compared. It changes when the relation is rewritten, redefined or published anew.
    #[expect(dead_code, reason = "it is read through `Debug`")]
    version: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct RelationColumn {
    pub name: String,
    /// The function that spells its values, which a domain shares with the type beneath it.
    pub output: String,
    pub is_generated: bool,
    #[expect(dead_code, reason = "it is read through `Debug`")]
    version: String,
}

/// The condition that the table `c` has the index `i` as its replica identity.
const IS_IDENTITY: &str = "i.indrelid = c.oid AND i.indisvalid AND i.indimmediate AND CASE
    c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END";

pub(super) async fn read(
    primary: &Primary,
    version: u32,
    subjects: &[Subject],
) -> Result<Catalog, Failure> {
    let server = json(primary, &server_query()).await?;
    let mut names = BTreeSet::new();
    for subject in subjects {
        names.extend(subject.tables.iter().map(|table| table.name.clone()));
        if let Reads::Table(name) = &subject.reads {
            names.insert(name.clone());
        }
    }
    let oids: Vec<Option<u32>> =
        json(primary, &format!("SELECT to_json({})", oids_of(names.iter()))).await?;
    let mut wanted = Vec::from_iter(oids.iter().flatten().copied());
    let relations = json(primary, &relations_query(&wanted)).await?;
    let names = names.into_iter().zip(oids).collect();
    let mut catalog = Catalog { version, server, names, relations, read: Vec::new() };

    for subject in subjects {
        let read = match catalog.select_of(subject) {
            Some(select) => relations_read_by(primary, &select).await,
            None => Ok(Vec::new()),
        };
        catalog.read.push(match read {
            Err(failure) if failure.is_passing() => return Err(failure),
            read => read.map_err(|failure| failure.to_string()),
        });
    }
    let read = Vec::from_iter(catalog.read.iter().flatten().flatten().copied());
    if read.iter().any(|oid| catalog.relation(*oid).is_none()) {
        wanted.extend(read);
        catalog.relations = json(primary, &relations_query(&wanted)).await?;
    }
    Ok(catalog)
}

impl Catalog {
    pub fn relation(&self, oid: u32) -> Option<&Relation> {
        let found = self.relations.binary_search_by_key(&oid, |relation| relation.oid);
        found.ok().map(|position| &self.relations[position])
    }

    pub fn named(&self, name: &str) -> Option<&Relation> {
        self.relation(self.names.iter().find(|(known, _)| known == name)?.1?)
    }

    /// `root`, and all its descendants.
    pub fn family<'a>(&'a self, root: &'a Relation) -> Vec<&'a Relation> {
        let children = root.children.iter().filter_map(|oid| self.relation(*oid));
        [root].into_iter().chain(children.flat_map(|child| self.family(child))).collect()
    }

    /// What the subject's loads run, unless that plainly reads only a followed table.
    fn select_of(&self, subject: &Subject) -> Option<String> {
        match &subject.reads {
            Reads::Query(sql) => Some(sql.fill(|_| "NULL")),
            Reads::Table(name) => {
                let relation = self.named(name)?;
                let is_followed = subject.tables.iter().any(|table| table.name == *name);
                let is_plain = matches!(relation.kind, 'r' | 'p') && !relation.has_row_security;
                (!is_followed || !is_plain).then(|| format!("SELECT FROM {}", relation.name))
            }
            Reads::Unknown => None,
        }
    }

    /// A cheap query whose answer changes whenever this catalog may have. Any change to a row of a
    /// system table gives that row a new `xmin`.
    pub fn fingerprint_query(&self) -> String {
        let oids = oid_array(self.relations.iter().map(|relation| relation.oid));
        let mut sources = vec![
            format!("pg_class WHERE oid = ANY ({oids})"),
            format!("pg_attribute WHERE attrelid = ANY ({oids})"),
            format!("pg_index WHERE indrelid = ANY ({oids})"),
            format!("pg_inherits WHERE inhparent = ANY ({oids})"),
            format!("pg_rewrite WHERE ev_class = ANY ({oids})"),
            format!("pg_policy WHERE polrelid = ANY ({oids})"),
            "pg_enum".to_owned(),
            "pg_publication".to_owned(),
            "pg_publication_rel".to_owned(),
        ];
        if self.version >= 150_000 {
            sources.push("pg_publication_namespace".to_owned());
        }
        let sums = sources.iter().map(|it| format!("(SELECT sum(xmin::text::int8) FROM {it})"));
        format!(
            "SELECT ROW(current_setting('synchronous_standby_names'), {}, {})::text",
            oids_of(self.names.iter().map(|(name, _)| name)),
            Vec::from_iter(sums).join(", ")
        )
    }
}

/// PostgreSQL locks each relation that a statement names, also beneath views.
async fn relations_read_by(primary: &Primary, select: &str) -> Result<Vec<u32>, Failure> {
    let sql = format!(
        "SELECT FROM ({select}\n) q LIMIT 0;
         SELECT to_json(ARRAY(
             SELECT DISTINCT c.oid::int8 FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
             WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
               AND c.relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
             ORDER BY 1
         ))"
    );
    json(primary, &sql).await
}

fn server_query() -> String {
    format!(
        "SELECT to_json(server) FROM (
             SELECT quote_ident(session_user) AS \"user\",
                 rolsuper OR rolreplication OR EXISTS (
                     SELECT FROM pg_roles
                     WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')
                 ) AS may_replicate,
                 to_regrole('rds_replication') IS NOT NULL AS is_rds,
                 pg_is_in_recovery() AS is_standby,
                 current_setting('wal_level') AS wal_level,
                 current_setting('synchronous_standby_names') AS synchronous_standbys,
                 current_setting('max_wal_senders')::int AS max_senders,
                 current_setting('max_replication_slots')::int AS max_slots,
                 (SELECT to_json(publication) FROM (
                     SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate
                             AS has_every_operation,
                         pubviaroot AS is_via_root,
                         ARRAY(
                             SELECT c.oid::regclass::text FROM pg_class c
                             WHERE NOT (pubupdate AND pubdelete) AND c.relkind = 'r'
                               AND c.relreplident <> 'f'
                               AND NOT EXISTS (SELECT FROM pg_index i WHERE {IS_IDENTITY})
                               AND c.oid IN (
                                   SELECT coalesce(leaf.relid, t.relid)
                                   FROM pg_get_publication_tables(pubname::text) t
                                   LEFT JOIN pg_partition_tree(t.relid) leaf ON true
                               )
                         ) AS without_identity
                     FROM pg_publication WHERE pubname = '{PUBLICATION}'
                 ) publication) AS publication
             FROM pg_roles WHERE rolname = session_user
         ) server"
    )
}

/// Row filters and column lists came with version 15, so their columns are reached through JSON.
fn relations_query(roots: &[u32]) -> String {
    let roots = oid_array(roots.iter().copied());
    let columns_of_index = |condition: &str| {
        format!(
            "ARRAY(
                 SELECT a.attname FROM pg_index i, unnest(i.indkey) WITH ORDINALITY k(number, place)
                 JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number
                 WHERE {condition} AND k.place <= i.indnkeyatts ORDER BY k.place
             )"
        )
    };
    let primary_key = columns_of_index("i.indrelid = c.oid AND i.indisprimary");
    let identity = columns_of_index(IS_IDENTITY);
    format!(
        "WITH RECURSIVE family(oid) AS (
             SELECT unnest({roots})
             UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
         ), published AS MATERIALIZED (
             SELECT t.relid FROM pg_publication, pg_get_publication_tables(pubname::text) t
             WHERE pubname = '{PUBLICATION}'
         ), listed AS MATERIALIZED (
             SELECT r.oid, prrelid, pubname = '{PUBLICATION}' AS is_ours,
                 to_jsonb(r) ->> 'prqual' IS NOT NULL AS has_filter,
                 to_jsonb(r) ->> 'prattrs' IS NOT NULL AS has_list
             FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
         )
         SELECT coalesce(json_agg(relation ORDER BY oid), '[]') FROM (
             SELECT c.oid::int8, c.oid::regclass::text AS name, relkind AS kind,
                 relpersistence = 'p' AS is_logged, relrowsecurity AS has_row_security,
                 ARRAY(SELECT inhrelid::int8 FROM pg_inherits WHERE inhparent = c.oid ORDER BY 1)
                     AS children,
                 ARRAY(
                     SELECT json_build_object(
                         'name', attname, 'output', typoutput, 'is_generated', attgenerated <> '',
                         'version', concat(attnum, ' ', atttypid, ' ', atttypmod, ' ', attcollation, (
                             SELECT array_agg(enumlabel ORDER BY enumsortorder)
                             FROM pg_enum WHERE enumtypid = atttypid
                         ))
                     )
                     FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
                 ) AS columns,
                 {primary_key} AS primary_key,
                 CASE WHEN relreplident = 'f' THEN ARRAY(
                     SELECT attname FROM pg_attribute
                     WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
                 ) ELSE {identity} END AS identity,
                 c.oid IN (TABLE published) AS is_published,
                 c.oid IN (SELECT prrelid FROM listed WHERE is_ours AND (has_filter OR has_list))
                     AS is_partly_published,
                 c.oid IN (SELECT prrelid FROM listed WHERE NOT is_ours AND has_list)
                     AS has_other_column_list,
                 ROW(
                     relfilenode,
                     ARRAY(SELECT oid FROM listed WHERE is_ours AND prrelid = c.oid),
                     ARRAY(SELECT xmin::text FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid),
                     ARRAY(SELECT xmin::text FROM pg_policy WHERE polrelid = c.oid ORDER BY oid),
                     ARRAY(SELECT xmin::text FROM pg_publication WHERE pubname = '{PUBLICATION}')
                 )::text AS version
             FROM pg_class c WHERE c.oid IN (TABLE family)
         ) relation"
    )
}

/// An array with the oid of each name, or NULL.
fn oids_of<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let oid = |name: &String| {
        format!("to_regclass({})::oid::int8", literal(&Dialect::Postgres.quote_table(name)))
    };
    format!("ARRAY[{}]::int8[]", Vec::from_iter(names.map(oid)).join(", "))
}

fn oid_array(oids: impl Iterator<Item = u32>) -> String {
    format!("'{{{}}}'::oid[]", Vec::from_iter(oids.map(|oid| oid.to_string())).join(","))
}

async fn json<T: DeserializeOwned>(primary: &Primary, sql: &str) -> Result<T, Failure> {
    let [text] = one_row(primary, sql).await?;
    serde_json::from_str(&text).map_err(|_| garbled("a part of its catalog"))
}
