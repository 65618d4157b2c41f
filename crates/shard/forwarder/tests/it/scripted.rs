//! A broker's relay port, with the test deciding every answer.

use amq_protocol::{
    frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame},
    protocol::{
        AMQPClass,
        basic::{self, AMQPMethod as Basic},
        channel::{self, AMQPMethod as Channel},
        confirm::{self, AMQPMethod as Confirm},
        connection::{self, AMQPMethod as Connection},
    },
    types::AMQPValue,
};
use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use topicmesh_net::{Peer, Stream, Tls};

use crate::soon;

pub const TOKEN: &str = "s3cret";
const FRAME_MAX_BYTES: usize = 1 << 20;

pub struct Port {
    listener: TcpListener,
    pub tls: Option<Tls>,
}

impl Port {
    pub async fn bind() -> Self {
        Self { listener: TcpListener::bind("127.0.0.1:0").await.unwrap(), tls: None }
    }

    pub fn peer(&self) -> Peer {
        Peer { relay: self.listener.local_addr().unwrap().to_string(), grpc: String::new() }
    }

    /// Accepts a connection, and says nothing yet.
    pub async fn accept(&self) -> Script {
        let (socket, _) = soon(topicmesh_net::accept(&self.listener)).await;
        let stream = match &self.tls {
            Some(tls) => tls.accept(socket).await.unwrap(),
            None => Stream::Plain(socket),
        };
        Script { stream, input: BytesMut::new() }
    }

    /// Plays the peer up to its statement of holdings.
    pub async fn accept_as_peer(&self, holdings: &[u8]) -> Script {
        let mut script = self.accept().await;
        script.log_in().await;
        script.enable_confirms().await;
        script.state_holdings(Some(holdings)).await;
        script
    }

    /// Plays the local broker up to the subscription, which must pass on `holdings`.
    pub async fn accept_as_local(&self, holdings: &[u8]) -> Script {
        let mut script = self.accept().await;
        script.log_in().await;
        let AMQPClass::Basic(Basic::Qos(qos)) = script.method().await else { panic!("no qos") };
        assert_ne!(qos.prefetch_count, 0, "nothing would bound the forwarder's memory");
        script.basic(Basic::QosOk(basic::QosOk {})).await;
        let AMQPClass::Basic(Basic::Consume(consume)) = script.method().await else { panic!() };
        assert_eq!((consume.queue.as_str(), consume.no_ack), ("topicmesh.forward", false));
        let passed_on = consume.arguments.inner().get("x-holdings");
        assert_eq!(passed_on, Some(&AMQPValue::ByteArray(holdings.into())));
        script
            .basic(Basic::ConsumeOk(basic::ConsumeOk { consumer_tag: consume.consumer_tag }))
            .await;
        script
    }
}

pub struct Script {
    stream: Stream,
    input: BytesMut,
}

impl Script {
    pub async fn log_in(&mut self) {
        assert!(matches!(self.frame().await, Some(AMQPFrame::ProtocolHeader(_))));
        let start = connection::Start {
            version_minor: 9,
            mechanisms: "PLAIN".into(),
            locales: "en_US".into(),
            ..Default::default()
        };
        self.connection(Connection::Start(start)).await;
        let AMQPClass::Connection(Connection::StartOk(login)) = self.method().await else {
            panic!()
        };
        assert_eq!(login.response.as_bytes(), format!("\0forwarder\0{TOKEN}").as_bytes());
        let tune =
            connection::Tune { channel_max: 8, frame_max: FRAME_MAX_BYTES as u32, heartbeat: 0 };
        self.connection(Connection::Tune(tune)).await;
        assert!(matches!(self.method().await, AMQPClass::Connection(Connection::TuneOk(_))));
        assert!(matches!(self.method().await, AMQPClass::Connection(Connection::Open(_))));
        self.connection(Connection::OpenOk(connection::OpenOk {})).await;
        assert!(matches!(self.method().await, AMQPClass::Channel(Channel::Open(_))));
        self.send(AMQPFrame::Method(1, AMQPClass::Channel(Channel::OpenOk(channel::OpenOk {}))))
            .await;
    }

    pub async fn enable_confirms(&mut self) {
        assert!(matches!(self.method().await, AMQPClass::Confirm(Confirm::Select(_))));
        let reply = AMQPClass::Confirm(Confirm::SelectOk(confirm::SelectOk {}));
        self.send(AMQPFrame::Method(1, reply)).await;
    }

    /// `None` is "not yet".
    pub async fn state_holdings(&mut self, holdings: Option<&[u8]>) {
        let AMQPClass::Basic(Basic::Get(get)) = self.method().await else { panic!("no get") };
        assert_eq!((get.queue.as_str(), get.no_ack), ("topicmesh.holdings", true));
        match holdings {
            Some(holdings) => self.content(Basic::GetOk(Default::default()), holdings).await,
            None => self.basic(Basic::GetEmpty(basic::GetEmpty {})).await,
        }
    }

    pub async fn deliver(&mut self, delivery_tag: u64, body: &[u8]) {
        let deliver =
            basic::Deliver { consumer_tag: "forwarder".into(), delivery_tag, ..Default::default() };
        self.content(Basic::Deliver(deliver), body).await;
    }

    /// Reads a publish as far as its header, and returns the size of its body.
    pub async fn publish_begins(&mut self) -> usize {
        let AMQPClass::Basic(Basic::Publish(publish)) = self.method().await else { panic!() };
        assert_eq!((publish.exchange.as_str(), publish.mandatory), ("topicmesh.forward", true));
        let Some(AMQPFrame::Header(_, header)) = self.frame().await else { panic!("no header") };
        header.body_size as usize
    }

    pub async fn published(&mut self) -> Vec<u8> {
        let (size, mut body) = (self.publish_begins().await, Vec::new());
        while body.len() < size {
            let Some(AMQPFrame::Body(_, piece)) = self.frame().await else { panic!("no body") };
            body.extend(piece);
        }
        body
    }

    pub async fn confirm(&mut self, delivery_tag: u64) {
        self.basic(Basic::Ack(basic::Ack { delivery_tag, multiple: false })).await;
    }

    /// The tag up to which the next ack reaches, or `None` if the connection ends first.
    pub async fn acked(&mut self) -> Option<u64> {
        loop {
            if let AMQPFrame::Method(_, AMQPClass::Basic(Basic::Ack(ack))) = self.frame().await? {
                return Some(ack.delivery_tag);
            }
        }
    }

    /// Waits for the forwarder to hang up, without answering anything.
    pub async fn ends(&mut self) {
        while self.frame().await.is_some() {}
    }

    pub async fn content(&mut self, method: Basic, body: &[u8]) {
        self.basic(method).await;
        let (body_size, properties) = (body.len() as u64, Default::default());
        self.send(AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size, properties }))
            .await;
        for piece in body.chunks(FRAME_MAX_BYTES - 8) {
            self.send(AMQPFrame::Body(1, piece.to_vec())).await;
        }
    }

    pub async fn basic(&mut self, method: Basic) {
        self.send(AMQPFrame::Method(1, AMQPClass::Basic(method))).await;
    }

    pub async fn connection(&mut self, method: Connection) {
        self.send(AMQPFrame::Method(0, AMQPClass::Connection(method))).await;
    }

    pub async fn send(&mut self, frame: AMQPFrame) {
        let (bytes, _) = gen_frame(&frame)(Vec::new().into()).unwrap().into_inner();
        soon(self.stream.write_all(&bytes)).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    async fn method(&mut self) -> AMQPClass {
        match self.frame().await {
            Some(AMQPFrame::Method(_, method)) => method,
            other => panic!("expected a method, but got {other:?}"),
        }
    }

    async fn frame(&mut self) -> Option<AMQPFrame> {
        loop {
            match parse_frame(&self.input[..]) {
                Ok((rest, frame)) => {
                    self.input.advance(self.input.len() - rest.len());
                    if frame != AMQPFrame::Heartbeat {
                        return Some(frame);
                    }
                }
                Err(error) => {
                    assert!(error.is_incomplete(), "{error:?}");
                    self.input.reserve(64 * 1024);
                    soon(self.stream.read_buf(&mut self.input)).await.ok().filter(|&n| n > 0)?;
                }
            }
        }
    }
}
