//! `unspool serve`

mod api;
mod socket_owner;
mod token;
mod users;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;

use crate::http::{self, Server};
use crate::{input, naming, query, terminal};
use api::Source;
use token::Token;
use users::Users;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true).args(["data", "profile"])))]
pub(crate) struct Arguments {
    /// The folder that `unspool agent` writes to
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// One profile instead: pprof or folded text
    profile: Option<PathBuf>,
    /// A port alone is on loopback. Any other address needs a token
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7171", value_parser = http::parse_address)]
    listen: SocketAddr,
    /// A file with a secret that every request must have. Without one, only you and root are
    /// answered [default: the variable UNSPOOL_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    input: input::Arguments,
    #[command(flatten)]
    naming: naming::Arguments,
}

pub(crate) fn run(arguments: &Arguments) -> Result<Infallible> {
    arguments.naming.check()?;
    let token = Token::find(arguments.token_file.as_deref())?;
    ensure!(
        token.is_some() || arguments.listen.ip().is_loopback(),
        "other machines could reach {}, so it needs a token; give --token-file or set UNSPOOL_TOKEN",
        arguments.listen
    );
    let source = match (&arguments.data, &arguments.profile) {
        (Some(folder), _) => query::open(folder)
            .map(|_| Source::Store(folder.clone(), arguments.naming.options()))?,
        (None, Some(folder)) if folder.is_dir() => {
            bail!(
                "{0} is a folder; for a store, give --data {0}",
                folder.display()
            )
        }
        (None, profile) => {
            Source::file(arguments.input.read(&profile.clone().unwrap_or_default())?)
        }
    };
    let server = Server::bind(arguments.listen)?;
    let rest = if token.is_some() { "?token=TOKEN" } else { "" };
    terminal::note(format_args!(
        "serving http://{}/{rest} until Ctrl-C",
        server.address
    ));
    let users = Users::trusted();
    server.run(move |request, connection| {
        let interception = match &token {
            Some(token) => token.intercept(request),
            None => users.intercept(connection),
        };
        interception.unwrap_or_else(|| source.answer(request))
    })
}
