//! Runs one RabbitMQ node for tests that are not written in Rust. It prints the node's URL, and
//! stops when its standard input ends. Each argument is a line for `rabbitmq.conf`.

use std::{env, io};

use topicmesh_testbed::RabbitMq;

fn main() -> anyhow::Result<()> {
    let mut rabbitmq = RabbitMq::start(1, env::args().skip(1).map(|line| line + "\n").collect())?;
    rabbitmq.group.show_log(false);
    println!("{}", rabbitmq.url(0));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
