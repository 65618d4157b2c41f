//! fe2o3-amqp against three shards, alone and paired with lapin. Qpid Proton's tests, in
//! `tests/amqp10`, go into the corners.

use std::mem;

use fe2o3_amqp::{
    Connection, Receiver, Sender, Session,
    connection::ConnectionHandle,
    session::SessionHandle,
    transaction::{
        Controller, Transaction, TransactionAcquisition, TransactionDischarge, TransactionPosting,
        TransactionRetirement,
    },
    types::{
        definitions::ReceiverSettleMode,
        messaging::{
            ApplicationProperties, Data, Message, MessageId, Properties, Source,
            TerminusDurability, TerminusExpiryPolicy,
        },
        primitives::SimpleValue,
    },
};
use futures::StreamExt;
use lapin::{
    BasicProperties,
    options::QueueDeclareOptions,
    types::{AMQPValue, FieldTable},
};
use topicmesh_testbed::DEADLINE;

use crate::{Result, shards};

#[tokio::test]
async fn fe2o3_subscribes_durably_transacts_and_talks_to_lapin() -> Result {
    let cluster = shards(3).start()?;
    let urls = cluster.urls()?;
    let all = async {
        resumes_elsewhere(&urls).await?;
        transacts(&urls).await?;
        cannot_acquire(&urls).await?;
        talks_to_lapin(&urls).await
    };
    tokio::time::timeout(DEADLINE, all).await?
}

async fn connect(url: &str) -> Result<(ConnectionHandle<()>, SessionHandle<()>)> {
    let mut connection = Connection::open("app", url).await?;
    let session = Session::begin(&mut connection).await?;
    Ok((connection, session))
}

async fn take(receiver: &mut Receiver) -> Result<String> {
    let delivery = receiver.recv::<String>().await?;
    receiver.accept(&delivery).await?;
    Ok(delivery.into_body())
}

async fn resumes_elsewhere(urls: &[String]) -> Result {
    let source = Source::builder()
        .address("prices/eur.*")
        .durable(TerminusDurability::UnsettledState)
        .expiry_policy(TerminusExpiryPolicy::Never)
        .build();
    let subscription = || {
        Receiver::builder()
            .name("audit")
            .source(source.clone())
            .receiver_settle_mode(ReceiverSettleMode::Second)
    };
    let (mut first, mut session) = connect(&urls[0]).await?;
    let mut receiver = subscription().attach(&mut session).await?;
    let mut sender = Sender::attach(&mut session, "feed", "prices/eur.usd").await?;
    let large = "1.09".repeat(100_000);
    for body in ["1.08", &large] {
        assert!(sender.send(body.to_owned()).await?.is_accepted());
    }
    assert_eq!(take(&mut receiver).await?, "1.08");
    receiver.detach().await.map_err(|(_, error)| error)?;
    sender.close().await?;
    session.end().await?;
    first.close().await?;

    let (_second, mut session) = connect(&urls[1]).await?;
    let mut receiver = subscription().attach(&mut session).await?;
    assert!(take(&mut receiver).await? == large);
    Ok(receiver.close().await?)
}

async fn transacts(urls: &[String]) -> Result {
    let (_connection, mut session) = connect(&urls[1]).await?;
    let controller = Controller::attach(&mut session, "control").await?;
    let mut sender = Sender::attach(&mut session, "in", "/queue/jobs").await?;
    let mut receiver = Receiver::attach(&mut session, "out", "/queues/jobs").await?;
    assert!(sender.send("job".to_owned()).await?.is_accepted());
    let job = receiver.recv::<String>().await?;

    let undone = Transaction::declare(&controller, None).await?;
    undone.post(&mut sender, "undone".to_owned()).await?;
    undone.rollback().await?;
    let done = Transaction::declare(&controller, None).await?;
    done.post(&mut sender, "result".to_owned()).await?;
    done.accept(&mut receiver, &job).await?;
    done.commit().await?;
    receiver.close().await?;

    let mut receiver = Receiver::attach(&mut session, "again", "/queues/jobs").await?;
    assert_eq!(take(&mut receiver).await?, "result");
    Ok(())
}

async fn cannot_acquire(urls: &[String]) -> Result {
    let (_connection, mut session) = connect(&urls[2]).await?;
    let controller = Controller::attach(&mut session, "control").await?;
    let mut receiver = Receiver::attach(&mut session, "out", "/queue/acquired").await?;
    let transaction = Transaction::declare(&controller, None).await?;
    let mut acquisition = transaction.acquire(&mut receiver, 1).await?;
    let refusal = acquisition.recv::<String>().await.map(drop);
    // Dropping it blocks, which tokio does not allow.
    mem::forget(acquisition);
    let refusal = format!("{refusal:?}");
    assert!(refusal.contains("transactional acquisition is not supported"), "{refusal}");
    Ok(())
}

async fn talks_to_lapin(urls: &[String]) -> Result {
    let none = FieldTable::default;
    let old = lapin::Connection::connect(&urls[2], Default::default()).await?;
    let channel = old.create_channel().await?;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    channel.queue_declare("rpc".into(), exclusive, none()).await?;
    channel
        .queue_bind("rpc".into(), "prices".into(), "ask".into(), Default::default(), none())
        .await?;
    let mut requests =
        channel.basic_consume("rpc".into(), "".into(), Default::default(), none()).await?;

    let (_connection, mut session) = connect(&urls[0]).await?;
    let mut replies = Receiver::attach(&mut session, "replies", "prices/answer").await?;
    let request = Message::builder()
        .properties(Properties::builder().message_id("m-1".to_owned()).build())
        .application_properties(ApplicationProperties::builder().insert("n", -3i32).build())
        .data(b"ping".to_vec())
        .build();
    let mut sender = Sender::attach(&mut session, "requests", "prices/ask").await?;
    assert!(sender.send(request).await?.is_accepted());

    let request = requests.next().await.expect("the consumer lives")?;
    let headers = request.properties.headers().clone().unwrap_or_default();
    assert_eq!((&request.data[..], &headers.inner()["n"]), (&b"ping"[..], &AMQPValue::LongInt(-3)));
    let id = request.properties.message_id().clone().expect("the request has an id");
    let properties = BasicProperties::default().with_correlation_id(id).with_headers(headers);
    channel
        .basic_publish("prices".into(), "answer".into(), Default::default(), b"pong", properties)
        .await?;

    let reply = replies.recv::<Data>().await?.into_message();
    assert_eq!(&reply.body.0[..], b"pong");
    assert_eq!(
        reply.properties.and_then(|it| it.correlation_id),
        Some(MessageId::from("m-1".to_owned()))
    );
    assert_eq!(
        reply.application_properties.expect("it has a header").0.get("n"),
        Some(&SimpleValue::Int(-3))
    );
    Ok(())
}
