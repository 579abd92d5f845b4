//! Judges a catalog: what to watch, what is missing, and the SQL that mends it. It does no I/O.
//!
//! PostgreSQL refuses to update or delete in a published table that has no replica identity. So the
//! SQL gives each table one before it publishes the table.

use std::collections::BTreeSet;

use super::PUBLICATION;
use super::catalog::{Catalog, Relation, Server};
use crate::follow::plan::{Format, Heeds, Key, Plan, Problem, Readiness, Watch, find_column};
use crate::follow::{FollowedTable, KeyColumns, Subject};

struct Planner<'a> {
    catalog: &'a Catalog,
    plan: Plan,
    /// The tables to drop from the publication, to give a full identity, and to add, in that order.
    to_drop: BTreeSet<&'a str>,
    to_make_full: BTreeSet<&'a str>,
    to_add: BTreeSet<String>,
}

pub(super) fn plan(catalog: &Catalog, subjects: &[Subject]) -> Plan {
    let mut planner = Planner {
        catalog,
        plan: Plan::default(),
        to_drop: BTreeSet::new(),
        to_make_full: BTreeSet::new(),
        to_add: BTreeSet::new(),
    };
    check_server(&catalog.server, &mut planner.plan.readiness);
    for (position, subject) in subjects.iter().enumerate() {
        planner.add_subject(position, subject);
    }
    planner.finish()
}

fn check_server(server: &Server, readiness: &mut Readiness) {
    let user = &server.user;
    if server.is_standby {
        readiness.block_all("the server is a standby; set `follow` to the URL of the primary");
    }
    if server.wal_level != "logical" && server.is_rds {
        readiness.block_all("`rds.logical_replication` is off; set it to 1, and reboot");
    } else if server.wal_level != "logical" {
        let level = &server.wal_level;
        readiness.block_all(format_args!(
            "`wal_level` is {level}, and must be logical, which takes a restart of PostgreSQL"
        ));
        readiness.mend_with("ALTER SYSTEM SET wal_level = logical");
    }
    for (setting, value) in
        [("max_wal_senders", server.max_senders), ("max_replication_slots", server.max_slots)]
    {
        if value == 0 {
            readiness.block_all(format_args!("`{setting}` is 0, and raising it takes a restart"));
            readiness.mend_with(format_args!("ALTER SYSTEM SET {setting} = 10"));
        }
    }
    if !server.may_replicate {
        readiness.block_all(format_args!("the role {user} lacks REPLICATION"));
        readiness.mend_with(if server.is_rds {
            format!("GRANT rds_replication TO {user}")
        } else {
            format!("ALTER ROLE {user} REPLICATION")
        });
    }
    if server.synchronous_standbys.contains('*') {
        readiness.block_all(
            "`synchronous_standby_names` has `*`, so commits would wait for Seawall in place of a \
             standby; list the standbys there by name",
        );
    }
    match &server.publication {
        None => readiness.block_all(format_args!("there is no publication `{PUBLICATION}`")),
        Some(publication) => {
            if !publication.has_every_operation {
                readiness.block_all("the publication leaves out some kind of change");
            }
            if publication.is_via_root {
                readiness.block_all(
                    "the publication has `publish_via_partition_root`, which hides the TRUNCATE of \
                     a partition",
                );
            }
        }
    }
}

impl<'a> Planner<'a> {
    fn add_subject(&mut self, position: usize, subject: &Subject) {
        let catalog = self.catalog;
        let mut followed = Vec::new();
        for table in &subject.tables {
            match catalog.named(&table.name) {
                // The tables beneath it are judged below.
                Some(view) if view.kind == 'v' && subject.is_route() => {}
                Some(root) => {
                    followed.extend(catalog.family(root));
                    if let Err(problem) = self.add_table(position, root, table) {
                        self.plan.readiness.block(position, problem);
                    }
                }
                None => {
                    let problem = format!("there is no table `{}`", table.name);
                    self.plan.readiness.block(position, problem);
                }
            }
        }
        let read = catalog.read[position].as_deref().unwrap_or_else(|problem| {
            self.plan.readiness.block(position, problem);
            &[]
        });
        let read = Vec::from_iter(read.iter().filter_map(|oid| catalog.relation(*oid)));
        let is_child = |oid: u32| read.iter().any(|parent| parent.children.contains(&oid));
        for relation in read.iter().filter(|it| it.kind != 'v' && !is_child(it.oid)) {
            if !followed.iter().any(|followed| followed.oid == relation.oid) {
                self.plan.readiness.add(omission(position, relation));
            }
        }
        self.plan.shapes.push(format!("{followed:?} {read:?}"));
    }

    fn add_table(
        &mut self,
        subject: usize,
        root: &'a Relation,
        table: &FollowedTable,
    ) -> Result<(), String> {
        let key = key(root, &table.columns)?;
        let family = self.catalog.family(root);
        for member in &family {
            if let Some(kind) = unfollowable(member) {
                return Err(format!("{} is {kind}, whose changes aren't logged", member.name));
            }
        }
        let leaves = Vec::from_iter(family.into_iter().filter(|member| member.kind == 'r'));
        for leaf in &leaves {
            let watch = Watch { subject, key: key.clone(), heeds: Heeds::Everything };
            self.plan.watches.entry(leaf.oid.to_string()).or_default().push(watch);
            self.check_identity(subject, leaf, key.as_ref())?;
        }
        // A partition that is made later joins its root's publication, and only a primary key gives
        // it an identity by itself.
        let can_add_root =
            root.kind == 'p' && !root.identity.is_empty() && !root.primary_key.is_empty();
        for leaf in leaves {
            let name = &leaf.name;
            if leaf.is_partly_published {
                let problem = format!("the publication has only some rows or columns of {name}");
                self.plan.readiness.block(subject, problem);
                self.to_drop.insert(name);
            } else if leaf.is_published {
                continue;
            } else if self.catalog.server.publication.as_ref().is_some_and(|it| !it.is_via_root) {
                self.plan
                    .readiness
                    .block(subject, format_args!("{name} is not in the publication"));
            } else if self.catalog.server.publication.is_some() {
                continue;
            }
            self.to_add.insert(match leaf.children.is_empty() {
                _ if can_add_root && !leaf.is_partly_published => root.name.clone(),
                true => name.clone(),
                false => format!("ONLY {name}"),
            });
        }
        Ok(())
    }

    /// Fails if no SQL can safely give `leaf` the identity that it needs.
    fn check_identity(
        &mut self,
        subject: usize,
        leaf: &'a Relation,
        key: Option<&Key>,
    ) -> Result<(), String> {
        let name = &leaf.name;
        let mut columns = key.iter().flat_map(|key| &key.columns).map(|column| &column.name);
        let problem = match columns.find(|column| !leaf.identity.contains(column)) {
            _ if leaf.identity.is_empty() => format!("{name} has no replica identity"),
            Some(column) => format!("the log doesn't give the old `{column}` of {name}"),
            None => return Ok(()),
        };
        let has_generated = leaf.columns.iter().any(|column| column.is_generated);
        if leaf.has_other_column_list || (self.catalog.version >= 180_000 && has_generated) {
            return Err(format!(
                "{problem}, and a full replica identity would make its updates fail; make a unique \
                 index with the key's columns its REPLICA IDENTITY"
            ));
        }
        self.plan.readiness.block(subject, problem);
        self.to_make_full.insert(name);
        Ok(())
    }

    fn finish(mut self) -> Plan {
        let (readiness, publication) = (&mut self.plan.readiness, &self.catalog.server.publication);
        let alter = format!("ALTER PUBLICATION {PUBLICATION}");
        for table in self.to_drop {
            readiness.mend_with(format_args!("{alter} DROP TABLE {table}"));
        }
        let unfit = publication.iter().flat_map(|publication| &publication.without_identity);
        for table in self.to_make_full.into_iter().chain(unfit.map(String::as_str)) {
            readiness.mend_with(format_args!("ALTER TABLE {table} REPLICA IDENTITY FULL"));
        }
        let tables = Vec::from_iter(self.to_add).join(", ");
        match publication {
            None if tables.is_empty() => {
                readiness.mend_with(format_args!("CREATE PUBLICATION {PUBLICATION}"));
            }
            None => readiness
                .mend_with(format_args!("CREATE PUBLICATION {PUBLICATION} FOR TABLE {tables}")),
            Some(publication) => {
                if !publication.has_every_operation || publication.is_via_root {
                    readiness.mend_with(format_args!(
                        "{alter} SET (publish = 'insert, update, delete, truncate', \
                         publish_via_partition_root = false)"
                    ));
                }
                if !tables.is_empty() {
                    readiness.mend_with(format_args!("{alter} ADD TABLE {tables}"));
                }
            }
        }
        self.plan
    }
}

/// `None` if the table's changes clear the subject.
fn key(table: &Relation, columns: &KeyColumns) -> Result<Option<Key>, String> {
    let names = match columns {
        KeyColumns::Named(names) => names,
        KeyColumns::PrimaryKey if !table.primary_key.is_empty() => &table.primary_key,
        KeyColumns::PrimaryKey | KeyColumns::None => return Ok(None),
    };
    let mut parts = Vec::new();
    for name in names {
        let all = table.columns.iter().map(|column| &column.name);
        let column = &table.columns[find_column(all, &table.name, name)?];
        if column.is_generated && *columns == KeyColumns::PrimaryKey {
            return Ok(None);
        } else if column.is_generated {
            let table = &table.name;
            return Err(format!(
                "`{name}` is generated, so the log leaves it out; \
                 write `follow = {{ {table} = \"*\" }}` to clear the route at each change"
            ));
        }
        let format = match column.output.as_str() {
            "boolout" => Format::Bool,
            "byteaout" => Format::Bytes { padded_to: 0 },
            "numeric_out" | "float4out" | "float8out" => Format::Number,
            "timestamp_out" | "timestamptz_out" => Format::Timestamp,
            _ => Format::Text,
        };
        parts.push((column.name.clone(), format));
    }
    Ok(Some(Key::new(parts)))
}

fn unfollowable(relation: &Relation) -> Option<&'static str> {
    match relation.kind {
        'r' | 'p' if relation.is_logged => None,
        'r' | 'p' => Some("an unlogged table"),
        'm' => Some("a materialized view"),
        'v' => Some("a view"),
        _ => Some("a foreign table"),
    }
}

fn omission(subject: usize, relation: &Relation) -> Problem {
    let name = &relation.name;
    let text = match unfollowable(relation) {
        Some(kind) => {
            format!("it reads {name}, {kind}, whose changes aren't logged; write `follow = false`")
        }
        None => format!(
            "it reads {name}, which its `follow` leaves out; name the column of that table which \
             gives the key, like `follow = {{ {name} = \"id\" }}`, or \"*\" to clear the route"
        ),
    };
    Problem { subject: Some(subject), text, is_omission: true }
}
