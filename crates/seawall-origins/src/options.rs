//! What the options of all database URLs have in common.

/// Options that tune another client's pool, encoding or parsing, and mean nothing to Seawall.
const OF_OTHER_CLIENTS: &[&str] = &[
    // Prisma, Supabase and Vercel
    "connectionlimit",
    "maxconnectionlifetime",
    "maxidleconnectionlifetime",
    "pgbouncer",
    "pooltimeout",
    "sockettimeout",
    "statementcachesize",
    "supa",
    "uselibpqcompat",
    "workaround",
    // Rails, Doctrine, Django and SQLAlchemy
    "charset",
    "collation",
    "connmaxage",
    "encoding",
    "pool",
    "preparedstatementcachesize",
    "preparedstatements",
    "reconnect",
    "serverversion",
    "timeout",
    // JDBC
    "allowmultiqueries",
    "allowpublickeyretrieval",
    "autoreconnect",
    "cacheprepstmts",
    "characterencoding",
    "preparethreshold",
    "rewritebatchedinserts",
    "rewritebatchedstatements",
    "servertimezone",
    "stringtype",
    "useserverprepstmts",
    "useunicode",
    "zerodatetimebehavior",
    // Go's and Node's drivers
    "interpolateparams",
    "loc",
    "multiplestatements",
    "multistatements",
    "parsetime",
    "poolmaxconns",
    "poolminconns",
    "readtimeout",
    "timezone",
    "writetimeout",
    // mysql_async
    "absconnttl",
    "absconnttljitter",
    "builtinroots",
    "clientfoundrows",
    "compression",
    "connttl",
    "inactiveconnectionttl",
    "maxallowedpacket",
    "poolmax",
    "poolmin",
    "prefersocket",
    "resetconnection",
    "secureauth",
    "stmtcachesize",
    "tcpkeepalive",
    "tcpnodelay",
    "ttlcheckinterval",
    "waittimeout",
];

/// Clients write one word as `sslmode`, `ssl-mode`, `ssl_mode` or `sslMode`. This gives the first.
pub(crate) fn plain(word: &str) -> String {
    word.to_ascii_lowercase().replace(['-', '_'], "")
}

pub(crate) fn flag(name: &str, value: &str) -> Result<bool, String> {
    match plain(value).as_str() {
        "" | "1" | "true" | "on" | "yes" => Ok(true),
        "0" | "false" | "off" | "no" => Ok(false),
        _ => Err(format!("`{name}` must be true or false")),
    }
}

/// Judges an option that Seawall doesn't read. One that might change which rows are read, or how
/// safely, is an error.
pub(crate) fn ignore(name: &str) -> Result<(), String> {
    let word = plain(name);
    if OF_OTHER_CLIENTS.contains(&word.as_str()) {
        Ok(())
    } else if ["ssl", "tls", "cert", "crypt", "secur"].iter().any(|part| word.contains(part)) {
        Err(format!(
            "Seawall doesn't know `{name}`; write `sslmode=verify-full` in its place, and name \
             any PEM files in `sslrootcert`, `sslcert` and `sslkey`"
        ))
    } else {
        Err(format!("`{name}` is not an option that Seawall knows; remove it"))
    }
}
