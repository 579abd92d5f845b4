//! Turns following on where the database is ready for it, and otherwise says how to get there.

use seawall_origins::Address;
use seawall_origins::follow::{self, Subject};
use seawall_origins::sql::Dialect;

use super::one_line;

pub(super) struct Following {
    /// What goes under the origin's `url`.
    pub origin_lines: String,
    /// For each route. It is empty if the origin isn't followed.
    pub is_route_followed: Vec<bool>,
}

impl Following {
    pub(super) async fn choose(address: &Address, routes: &[Subject]) -> Self {
        let off = |lines: Vec<String>| Self {
            origin_lines: comment(lines) + "# follow = true\n",
            is_route_followed: Vec::new(),
        };
        if address.dialect() == Some(Dialect::Sqlite) {
            let advice = "With `follow`, each commit clears every route, so that nobody has to send \
                DEL. It suits a file that seldom changes.";
            return off(vec![advice.into()]);
        }
        let readiness = match follow::check(address, routes).await {
            Ok(readiness) => readiness,
            Err(failure) => return off(vec![format!("Its changes can't be followed: {failure}.")]),
        };
        let is_route_followed = Vec::from_iter((0..routes.len()).map(|at| !readiness.blocks(at)));
        let problems = readiness.problems.iter().map(|it| format!("- {}", it.describe(routes)));
        let mut lines = Vec::from_iter(problems);
        if !readiness.sql.is_empty() {
            lines.push("Run this as the database's administrator:".into());
            lines.extend(readiness.sql.iter().map(|sql| format!("  {sql}")));
        }
        if !is_route_followed.contains(&true) {
            let heading = "With `follow`, nobody has to send DEL. The database isn't ready for it:";
            lines.insert(0, heading.into());
            return off(lines);
        }
        if !lines.is_empty() {
            lines.insert(0, "The routes with `follow = false` aren't ready:".into());
        }
        let origin_lines = format!("follow = true   # no write needs a DEL\n{}", comment(lines));
        Self { origin_lines, is_route_followed }
    }
}

fn comment(lines: Vec<String>) -> String {
    lines.iter().map(|line| format!("# {}\n", one_line(line))).collect()
}
