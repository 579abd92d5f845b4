//! Foreign keys that change their table's rows. The binlog has only the change to the parent, so a
//! child's subjects must watch the parent too.

use super::catalog::{Catalog, TableName};
use crate::follow::plan::Heeds;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    on_delete: Effect,
    on_update: Effect,
}

/// What a change to the parent does to the child's row.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Effect {
    Nothing,
    Deletes,
    /// Of the foreign key's columns.
    Updates,
}

/// A kind of change to a parent that reaches a followed table.
pub(super) struct Cascade<'a> {
    pub key: &'a ForeignKey,
    pub heeds: Heeds,
    /// Whether the key is the followed table's own.
    pub is_direct: bool,
}

/// All the changes that cascade to `table`, through any number of others.
pub(super) fn cascades<'a>(
    catalog: &'a Catalog,
    table: &TableName,
) -> Result<Vec<Cascade<'a>>, String> {
    let mut found: Vec<Cascade> = Vec::new();
    let mut unexplored = vec![(table.clone(), Heeds::Everything)];
    while let Some((child, matters)) = unexplored.pop() {
        let is_direct = matters == Heeds::Everything;
        for key in &catalog.table(&child)?.foreign_keys {
            let updates = Heeds::UpdatesOf(key.parent_columns.clone());
            for (heeds, effect) in [(Heeds::Deletes, key.on_delete), (updates, key.on_update)] {
                let reaches = match (&matters, effect) {
                    (_, Effect::Nothing) => false,
                    (Heeds::Everything, _) | (Heeds::Deletes, Effect::Deletes) => true,
                    (Heeds::UpdatesOf(columns), Effect::Updates) => columns
                        .iter()
                        .any(|it| key.columns.iter().any(|own| own.eq_ignore_ascii_case(it))),
                    _ => false,
                };
                let is_known = |it: &Cascade| {
                    std::ptr::eq(it.key, key) && it.heeds == heeds && it.is_direct == is_direct
                };
                if reaches && !found.iter().any(is_known) {
                    unexplored.push((key.parent.clone(), heeds.clone()));
                    found.push(Cascade { key, heeds, is_direct });
                }
            }
        }
    }
    Ok(found)
}

impl ForeignKey {
    /// Reads one line of `SHOW CREATE TABLE`. `None` unless it is a foreign key that changes rows.
    pub fn parse(line: &str, schema: &str) -> Option<Self> {
        let rest = &mut line.trim_start().strip_prefix("CONSTRAINT ")?;
        names(rest, "")?;
        let columns = names(rest, " FOREIGN KEY (")?;
        let mut parent = names(rest, ") REFERENCES ")?;
        let parent_columns = names(rest, " (")?;
        let effect = |event: &str, of_cascade| match rest.split_once(event) {
            Some((_, action)) if action.starts_with("CASCADE") => of_cascade,
            Some((_, action)) if action.starts_with("SET") => Effect::Updates,
            _ => Effect::Nothing,
        };
        let on_delete = effect("ON DELETE ", Effect::Deletes);
        let on_update = effect("ON UPDATE ", Effect::Updates);
        let table = parent.pop()?;
        let parent = TableName { schema: parent.pop().unwrap_or_else(|| schema.into()), table };
        ([on_delete, on_update] != [Effect::Nothing; 2]).then_some(Self {
            columns,
            parent,
            parent_columns,
            on_delete,
            on_update,
        })
    }
}

/// Takes `prefix` off `text`, and then names in backticks with `, ` or `.` between them.
fn names(text: &mut &str, prefix: &str) -> Option<Vec<String>> {
    let (mut rest, mut names) = (text.strip_prefix(prefix)?, Vec::new());
    loop {
        let mut parts = Vec::new();
        // A doubled backtick looks like two names with nothing between them.
        while let Some((part, after)) = rest.strip_prefix('`').and_then(|it| it.split_once('`')) {
            parts.push(part);
            rest = after;
        }
        names.push(parts.join("`"));
        match rest.strip_prefix(", ").or_else(|| rest.strip_prefix([',', '.'])) {
            Some(after) => rest = after,
            None => break,
        }
    }
    *text = rest;
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_foreign_key_is_read_whatever_its_names_hold() {
        let line = "  CONSTRAINT `ON DELETE CASCADE` FOREIGN KEY (`a``b`, `c) d`) \
            REFERENCES `other`.`p.q` (`x`, `y`) ON UPDATE SET NULL,";
        let expected = ForeignKey {
            columns: vec!["a`b".into(), "c) d".into()],
            parent: TableName { schema: "other".into(), table: "p.q".into() },
            parent_columns: vec!["x".into(), "y".into()],
            on_delete: Effect::Nothing,
            on_update: Effect::Updates,
        };
        assert_eq!(ForeignKey::parse(line, "shop"), Some(expected));
        assert_eq!(ForeignKey::parse(&line.replace("SET NULL", "RESTRICT"), "shop"), None);
        assert_eq!(ForeignKey::parse("  CONSTRAINT `c` CHECK (`a` > 0)", "shop"), None);
    }
}
