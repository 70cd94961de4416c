//! Searches a name in a home, or any link: `cargo run --example search -- HOME INDEX QUERY`.

use std::env;
use std::error::Error;

use spinney::{Client, Home, Query, SearchOptions};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [home, index, query] = arguments.try_into().map_err(|_| "usage: search HOME INDEX QUERY")?;

    let options = SearchOptions { indexes: vec![index.parse()?], ..SearchOptions::default() };
    let mut searcher = Client::new(Home::open(home)?).searcher(&options).await?;
    let mut results = searcher.search(&Query::parse(&query)?, 10).await.results;
    for hit in results.hits {
        println!("{}  {}\n    {}", hit.title, hit.url, hit.snippet.map(|snippet| snippet.text).unwrap_or_default());
    }
    // With a failure, hits may be missing.
    results.failures.pop().map_or(Ok(()), |failure| Err(failure.error.into()))
}
