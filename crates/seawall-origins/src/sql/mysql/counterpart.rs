//! Finds out what a user's query compares its placeholders with.

use std::sync::Arc;

use super::values::Family;
use crate::Failure;
use crate::sql::Database;
use crate::sql::spelling::{may_be_date, may_be_time};
use crate::sql::statement::{Parameter, Shape, Statement, cell};
use crate::template::Pattern;

/// The other side of a comparison with a placeholder. For a placeholder that is used in another
/// way, it means nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::sql) enum Counterpart {
    Number,
    DateOrTime,
    Text,
    Unknown,
}

impl Counterpart {
    /// False if MySQL would drop some of `text` to make it this type.
    pub(in crate::sql) fn takes(self, text: &str) -> bool {
        match self {
            Self::Number => text.parse().is_ok_and(f64::is_finite),
            Self::DateOrTime => may_be_date(text) || may_be_time(text),
            Self::Text | Self::Unknown => true,
        }
    }
}

/// The counterpart of each reference in `query`.
pub(in crate::sql) async fn counterparts(
    database: &Arc<Database>,
    query: &Pattern,
) -> Result<Vec<Counterpart>, Failure> {
    let parameters = vec![Parameter::Null; query.references().count()];
    let statement = Statement { sql: query.fill(|_| "?"), parameters, shape: Shape::Parameters };
    let mut counterparts = Vec::new();
    for mut row in database.all(statement).await? {
        counterparts.push(match Family::named(&cell(&mut row, 1)) {
            Family::Integer | Family::Unsigned | Family::Decimal => Counterpart::Number,
            Family::Float | Family::Double => Counterpart::Number,
            Family::Date | Family::DateTime | Family::Time => Counterpart::DateOrTime,
            Family::Compound => Counterpart::Unknown,
            _ => provoke(database, query, counterparts.len()).await?,
        });
    }
    Ok(counterparts)
}

/// MariaDB doesn't tell the types of parameters. But it compares a `POINT` only with text, and its
/// refusal names the other type: "Illegal parameter data types int and point for operation '='".
async fn provoke(
    database: &Arc<Database>,
    query: &Pattern,
    reference: usize,
) -> Result<Counterpart, Failure> {
    const NUMBERS: &str =
        "tinyint smallint mediumint int bigint signed unsigned decimal float double bit year";
    const DATES_AND_TIMES: &str = "date datetime timestamp time";

    let mut numbers = 0..;
    let sql = query.fill(|_| if numbers.next() == Some(reference) { "POINT(0, 0)" } else { "?" });
    let parameters = vec![Parameter::Null; query.references().count() - 1];
    let refusal = match database.all(Statement { sql, parameters, shape: Shape::Parameters }).await
    {
        Ok(_) => return Ok(Counterpart::Text),
        Err(failure) if failure.is_passing() => return Err(failure),
        Err(refusal) => refusal.to_string(),
    };
    let words = refusal.split(|letter: char| !letter.is_ascii_alphanumeric());
    let names = |types: &str| words.clone().any(|word| types.split(' ').any(|name| name == word));
    Ok(if names(NUMBERS) {
        Counterpart::Number
    } else if names(DATES_AND_TIMES) {
        Counterpart::DateOrTime
    } else {
        Counterpart::Unknown
    })
}
