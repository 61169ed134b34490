//! `unspool serve`: shows the agent's store, or one profile, in a browser.

mod json;
mod parameters;
mod routes;
mod socket_owner;
mod token;
mod users;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use unspool_store::Reader;

use self::routes::Source;
use self::token::Token;
use self::users::Users;
use crate::flags::{address, input, naming};
use crate::output::http::Server;
use crate::output::terminal;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true).args(["data", "profile"])))]
pub(crate) struct Arguments {
    /// The folder that `unspool agent` writes to
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// A profile instead, in any format that `report` reads. Several are added up
    profile: Vec<PathBuf>,
    /// A port alone is on loopback. Any other address needs a token
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "127.0.0.1:7171",
        value_parser = address::parse
    )]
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

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    arguments.naming.check()?;
    let token = Token::find(arguments.token_file.as_deref())?;
    ensure!(
        token.is_some() || arguments.listen.ip().is_loopback(),
        "other machines could reach {}, so it needs a token; give --token-file or set \
         UNSPOOL_TOKEN",
        arguments.listen
    );
    ensure!(
        arguments.data.is_none() || arguments.input.sample_type.is_none(),
        "--sample-type applies only to one profile; with --data, choose the measure on the page"
    );
    let source = open_source(arguments)?;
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

fn open_source(arguments: &Arguments) -> Result<Source> {
    if let Some(folder) = &arguments.data {
        // Each request opens the store anew. This only has a wrong folder fail at once.
        Reader::open(folder)
            .with_context(|| format!("cannot read the store in {}", folder.display()))?;
        return Ok(Source::Store {
            folder: folder.clone(),
            naming: arguments.naming.options(),
        });
    }
    for path in &arguments.profile {
        ensure!(
            !path.is_dir(),
            "{0} is a folder; for a store, give --data {0}",
            path.display()
        );
    }
    Ok(Source::file(arguments.input.read_all(&arguments.profile)?))
}
