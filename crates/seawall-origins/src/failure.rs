//! The ways in which asking an origin goes wrong, by whose fault it is.

use std::error::Error;

use rustls::CertificateError as Certificate;
use seawall::{Fault, MAX_VALUE_LEN};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    /// There is no connection, or it broke.
    #[error("{0}")]
    Unreachable(String),
    /// The origin is there, but can't do the work now.
    #[error("{0}")]
    Busy(String),
    /// The origin lets no route in until someone mends it or the config: a wrong password, a
    /// missing file.
    #[error("{0}")]
    Barred(String),
    /// The origin works, and rejects this query: a missing table, or a key that it reads as a bad
    /// expression.
    #[error("{0}")]
    Mistake(String),
    /// One key's own data is at fault.
    #[error("{0}")]
    Data(String),
    /// The database can't take a key as a value of the column that it is compared with.
    #[error("{0}")]
    ImpossibleKey(String),
}

impl Failure {
    pub(super) fn too_large() -> Self {
        Self::Data(format!("the value is larger than {} MiB", MAX_VALUE_LEN >> 20))
    }

    /// A failure on the way to the origin. A certificate that isn't trusted won't mend itself.
    pub(crate) fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let text = with_causes(error);
        let Some(rustls::Error::InvalidCertificate(problem)) = seawall::tls::cause(error) else {
            return Self::Unreachable(text);
        };
        let remedy = match problem {
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. } => {
                "use the host name on the certificate. For a database, `sslmode=verify-ca` with \
                 `tls_ca` checks only the authority"
            }
            Certificate::ExpiredContext { .. } | Certificate::NotValidYetContext { .. } => {
                "renew the certificate, or correct this machine's clock"
            }
            _ => "name the certificate's authority in `tls_ca`, or the certificate itself",
        };
        Self::Barred(format!("{text}; {remedy}"))
    }

    pub(crate) fn lacks_tls() -> Self {
        Self::Barred(
            "the server does not support TLS, which the URL asks for; turn it on there".into(),
        )
    }

    /// For a failure after which the connection can't be used again.
    pub(crate) fn into_unreachable(self) -> Self {
        Self::Unreachable(self.to_string())
    }

    /// Whether trying later may work, with nothing changed.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Busy(_))
    }

    /// Adds what to do about a mistake.
    pub(super) fn with_remedy(self, remedy: impl std::fmt::Display) -> Self {
        match self {
            Self::Mistake(cause) | Self::Data(cause) => Self::Mistake(format!("{cause}; {remedy}")),
            other => other,
        }
    }

    /// What goes wrong in connecting stops every route.
    pub(super) fn in_connecting(self, remedy: impl std::fmt::Display) -> Self {
        if self.is_passing() { self } else { Self::Barred(format!("{self}; {remedy}")) }
    }
}

/// The origin's routes share its breaker, so only what stops them all may count towards it.
impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Data(_) | Failure::ImpossibleKey(_) => Self::key(failure),
            // Only a table's keys come in batches, and its query never reads one as an expression.
            Failure::Mistake(_) => Self::loader(failure),
            Failure::Unreachable(_) | Failure::Busy(_) | Failure::Barred(_) => {
                Self::origin(failure)
            }
        }
    }
}

/// An error's text, followed by each cause that it doesn't already tell.
pub(super) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes =
        std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
