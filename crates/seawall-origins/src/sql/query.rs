//! Loads a key through SQL that the user wrote.

use std::sync::Arc;

use futures_util::{TryFutureExt, TryStreamExt};

use super::dialect::nested;
use super::json::{RowsPerKey, Value};
use super::memo::Memo;
use super::mysql::Counterpart;
use super::operand::{self, Use};
use super::statement::{Parameter, Shape, Statement, cell};
use super::{Blamed, Database, Dialect, mysql, postgres};
use crate::Failure;
use crate::template::{Kind, Pattern, Template};

const CAST_REMEDY: &str = "cast the placeholder or its column to a type that holds every key";

pub struct Query {
    database: Arc<Database>,
    sql: Pattern,
    references: Vec<Reference>,
    rows_per_key: RowsPerKey,
    /// What the database compares each of `references` with. Only MySQL's are known.
    counterparts: Memo<Vec<Counterpart>>,
}

/// One place where the query names a placeholder.
struct Reference {
    /// The placeholder's position in the key.
    position: usize,
    kind: Kind,
    used_as: Use,
}

/// What is sent for one reference.
#[derive(Clone)]
struct Argument {
    parameter: Parameter,
    /// Empty, or a cast such as `::numeric`.
    cast: &'static str,
}

const NULL: Argument = Argument { parameter: Parameter::Null, cast: "" };

impl Query {
    pub fn new(
        database: Arc<Database>,
        key: &Template,
        sql: &Pattern,
        rows_per_key: RowsPerKey,
    ) -> Self {
        let kinds: Vec<_> = key.placeholders().map(|placeholder| placeholder.kind).collect();
        let references = sql.references().zip(operand::uses(sql, database.dialect()));
        let references = references
            .map(|(position, used_as)| Reference { position, kind: kinds[position], used_as })
            .collect();
        Self { database, sql: sql.clone(), references, rows_per_key, counterparts: Memo::new() }
    }

    /// Has the database check the SQL anew.
    pub async fn check(&self) -> Result<(), Blamed> {
        self.counterparts.forget();
        self.counterparts().await.map(drop)
    }

    /// The value for a key whose placeholders have these texts.
    pub async fn load(&self, texts: &[&str]) -> Result<Option<Vec<u8>>, Failure> {
        if texts.iter().any(|text| text.contains('\0')) {
            return Ok(None);
        }
        let counterparts = self.counterparts().await.map_err(|(_, failure)| failure)?;
        let arguments =
            self.references.iter().zip(&*counterparts).map(|(reference, counterpart)| {
                reference.argument(texts[reference.position], *counterpart)
            });
        let arguments: Vec<_> = arguments.collect::<Result<_, _>>()?;
        let value = match self.run(&arguments).await {
            Err(Failure::ImpossibleKey(cause)) => {
                match self.run_without_misfits(&arguments).await {
                    Err(failure) if !failure.is_passing() => {
                        return Err(Failure::Data(format!("{cause}; {CAST_REMEDY}")));
                    }
                    outcome => outcome?,
                }
            }
            outcome => outcome?,
        };
        value.finish(self.rows_per_key)
    }

    async fn counterparts(&self) -> Result<Arc<Vec<Counterpart>>, Blamed> {
        self.counterparts.get(|| self.examine().map_err(|failure| ("query", failure))).await
    }

    /// Tries the SQL as a subquery, which nothing but a SELECT can be. Then finds out what MySQL
    /// compares each placeholder with.
    async fn examine(&self) -> Result<Vec<Counterpart>, Failure> {
        let dialect = self.database.dialect();
        let query = self.statement(&vec![NULL; self.references.len()]);
        let sql = match dialect {
            // As a table, it would need the application's own collations for its columns.
            Dialect::Sqlite => format!("SELECT EXISTS {}", nested(&query.sql)),
            _ => format!("SELECT * FROM {} q LIMIT 0", nested(&query.sql)),
        };
        let trial = Statement { sql, shape: Shape::Columns, ..query.clone() };
        let remedy =
            |failure: Failure| failure.with_remedy("correct the SQL, which must be one SELECT");
        self.database.all(trial).await.map_err(remedy)?;
        match dialect {
            Dialect::MySql => return mysql::counterparts(&self.database, &self.sql).await,
            Dialect::Postgres => postgres::check_row_security(&self.database, &query).await?,
            Dialect::Sqlite => {}
        }
        Ok(vec![Counterpart::Unknown; self.references.len()])
    }

    /// Answers a key of which the database has refused some part, without saying which:
    ///
    /// 1. Each equality gets NULL, which matches as little as a value that the column can't hold.
    /// 2. If a part is still refused, the other numbers get a type that holds them.
    /// 3. The equalities get their values back one at a time, except those that are refused.
    async fn run_without_misfits(&self, wanted: &[Argument]) -> Result<Value, Failure> {
        let is_equality = |at: &usize| self.references[*at].used_as == Use::Equal;
        let (equalities, others): (Vec<_>, Vec<_>) = (0..wanted.len()).partition(is_equality);
        let mut arguments = wanted.to_vec();
        equalities.iter().for_each(|at| arguments[*at] = NULL);
        let mut value = match self.run(&arguments).await {
            Err(Failure::ImpossibleKey(_)) if self.database.dialect() == Dialect::Postgres => {
                others.iter().for_each(|at| arguments[*at].widen());
                self.run(&arguments).await?
            }
            // The usual case: the only equality was at fault.
            outcome if equalities.len() == 1 => return outcome,
            outcome => outcome?,
        };
        for at in equalities {
            arguments[at] = wanted[at].clone();
            match self.run(&arguments).await {
                Err(Failure::ImpossibleKey(_)) => arguments[at] = NULL,
                outcome => value = outcome?,
            }
        }
        Ok(value)
    }

    async fn run(&self, arguments: &[Argument]) -> Result<Value, Failure> {
        let (mut rows, mut value) =
            (self.database.rows(self.statement(arguments)), Value::default());
        while let Some(mut row) = rows.try_next().await? {
            value.push(cell(&mut row, 0))?;
        }
        Ok(value)
    }

    fn statement(&self, arguments: &[Argument]) -> Statement {
        let mut parameters = Vec::new();
        let sql = self.sql.fill(|_| {
            let Argument { parameter, cast } = &arguments[parameters.len()];
            parameters.push(parameter.clone());
            self.database.dialect().parameter(parameters.len()) + cast
        });
        Statement { sql, parameters, shape: Shape::Object }
    }
}

impl Reference {
    /// MySQL compares a number with text as two floats, and takes `42abc` for 42 and `admin` for 0.
    /// So it is sent text for a column of text, and nothing that isn't of its column's type.
    fn argument(&self, text: &str, counterpart: Counterpart) -> Result<Argument, Failure> {
        let is_matched = matches!(self.used_as, Use::Equal | Use::Unequal);
        let parameter = match (self.kind, self.used_as) {
            (_, Use::Equal) if !counterpart.takes(text) => Parameter::Null,
            (_, Use::Unequal | Use::Bound) if !counterpart.takes(text) => {
                return Err(Failure::Data(format!(
                    "the key isn't of the type that the query compares it with; {CAST_REMEDY}"
                )));
            }
            _ if is_matched && counterpart == Counterpart::Text => Parameter::Text(text.into()),
            (Kind::Int, _) => text.parse().map_or(Parameter::Decimal(text.into()), Parameter::Int),
            (Kind::Decimal, _) => Parameter::Decimal(text.into()),
            _ => Parameter::Text(text.into()),
        };
        Ok(Argument { parameter, cast: "" })
    }
}

impl Argument {
    /// Gives a number a PostgreSQL type that holds it. Only `bigint` can use an integer's index.
    fn widen(&mut self) {
        self.cast = match self.parameter {
            Parameter::Int(number) if i64::try_from(number).is_ok() => "::bigint",
            Parameter::Int(_) | Parameter::Decimal(_) => "::numeric",
            _ => "",
        };
    }
}
