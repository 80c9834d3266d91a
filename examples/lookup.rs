//! One private lookup. Only byte strings pass between client and server, so any transport will do.

use gpir::{Client, Database, Format, Layout, Options, Server};

fn main() -> gpir::Result<()> {
    let database = Database::from_reader(&b"ash\nbirch\ncedar\nelm\n"[..], Format::Lines)?;
    let mut options = Options::default();
    options.max_batch = Some(1);
    let mut server = Server::load(&database, &options)?;

    // Once for each client: the layout goes down, and the keys go up.
    let layout: Vec<u8> = server.layout().to_bytes();
    let mut client = Client::new(&Layout::from_bytes(&layout)?)?;
    server.add_keys(client.keys())?;

    // For each lookup: a query goes up, and a reply comes down. The index stays in `lookup`.
    let lookup = client.lookup(2)?;
    let reply: Vec<u8> = server.answer(&[lookup.query()])?.replies.remove(0)?;
    let record = client.decode(&lookup, &reply)?;

    assert_eq!(record, b"cedar");
    println!("record 2 is {}", String::from_utf8_lossy(&record));
    Ok(())
}
