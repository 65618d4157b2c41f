//! Carries each message's routing key and properties past lapin, byte for byte.
//!
//! lapin drops its connection over a short string that is not UTF-8, and cannot send one that holds
//! a NUL. Brokers take both, so one such message would stop a link for good. A tap between lapin and
//! the socket therefore takes the envelope off each delivery, and puts one on each publish. lapin
//! sees only blank ones. Envelopes and messages pair up by their order, on a session's one channel.

use std::{
    collections::VecDeque,
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_compat::Compat;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use lapin::AsyncTcpStream;
use tokio::net::TcpStream;
use topicmesh_properties::{Put, RawField, RawTable};

const PROTOCOL_HEADER_BYTES: usize = 8;
/// A frame's type, channel and size.
const FRAME_HEAD_BYTES: usize = 7;
const FRAME_END: u8 = 0xCE;
/// The most that lapin agrees to.
const MAX_FRAME_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 64 << 10;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
/// A content header's class, weight and body size, which its properties follow.
const CONTENT_PREFIX_BYTES: usize = 12;
const NO_PROPERTIES: [u8; 2] = [0, 0];

// A method's class and id.
const CONNECTION_START: [u8; 4] = [0, 10, 0, 10];
const BASIC_PUBLISH: [u8; 4] = [0, 60, 0, 40];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
const BASIC_GET_OK: [u8; 4] = [0, 60, 0, 71];

type Stream = AsyncTcpStream<Compat<TcpStream>>;

/// All of a message but its body, as it is on the wire.
#[derive(Clone)]
pub(crate) struct Envelope {
    pub(crate) routing_key: Vec<u8>,
    pub(crate) properties: Vec<u8>,
}

#[derive(Clone, Default)]
pub(crate) struct Tap(Arc<Mutex<State>>);

/// The link's prefetch bounds both queues.
#[derive(Default)]
struct State {
    delivered: VecDeque<Envelope>,
    staged: VecDeque<Envelope>,
    /// Of the delivery whose content header comes next.
    routing_key: Option<Vec<u8>>,
    server_version: Vec<u8>,
}

impl Tap {
    /// Gives the stream for lapin to use in place of `broker`. When either ends, so does the other.
    pub(crate) fn insert(&self, broker: Stream) -> io::Result<Stream> {
        // lapin takes only a TCP stream, and does no more than read and write it.
        let as_tcp = |end: UnixStream| {
            end.set_nonblocking(true)?;
            TcpStream::from_std(OwnedFd::from(end).into()).map(Compat::new)
        };
        let (ours, theirs) = UnixStream::pair()?;
        let (from_lapin, to_lapin) = as_tcp(ours)?.split();
        let (from_broker, to_broker) = broker.split();
        let tap = self.clone();
        tokio::spawn(async move {
            let incoming = |kind, payload: &_, out: &mut _| tap.state().take(kind, payload, out);
            let outgoing = |kind, payload: &_, out: &mut _| tap.state().put(kind, payload, out);
            let ended = tokio::select! {
                ended = copy_frames(from_broker, to_lapin, incoming) => ended,
                ended = copy_frames(from_lapin, to_broker, outgoing) => ended,
            };
            // lapin will only see its stream end, so the cause is told here.
            match ended {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::warn!("dropping a connection: {error}");
                }
                _ => tracing::debug!("a connection ended: {ended:?}"),
            }
        });
        as_tcp(theirs).map(AsyncTcpStream::Plain)
    }

    /// Call it once for each message that lapin gives.
    pub(crate) fn delivered(&self) -> Envelope {
        self.state().delivered.pop_front().expect("a delivery passes the tap before lapin")
    }

    /// Call it once before each publish.
    pub(crate) fn stage(&self, envelope: Envelope) {
        self.state().staged.push_back(envelope);
    }

    /// What the broker said in its handshake, which lapin does not keep.
    pub(crate) fn server_version(&self) -> String {
        String::from_utf8_lossy(&self.state().server_version).into_owned()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Copies the payload of a frame from the broker, less any envelope. `None` if it is malformed.
    fn take(&mut self, kind: u8, payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
        // Each delivery has a tag and a flag before its exchange, and a consumer's has a name first.
        let exchange = match (kind, payload.first_chunk()) {
            (METHOD, Some(&BASIC_DELIVER)) => after_short(payload, 4)? + 9,
            (METHOD, Some(&BASIC_GET_OK)) => 4 + 9,
            (CONTENT_HEADER, _) if self.routing_key.is_some() => {
                let (prefix, properties) = payload.split_at_checked(CONTENT_PREFIX_BYTES)?;
                let (routing_key, properties) = (self.routing_key.take()?, properties.to_vec());
                self.delivered.push_back(Envelope { routing_key, properties });
                return write(out, [prefix, &NO_PROPERTIES]);
            }
            (METHOD, Some(&CONNECTION_START)) => {
                // The table follows the protocol's version and its own size.
                let server = RawTable(payload.get(4 + 2 + 4..)?);
                // topicmesh announces a version of RabbitMQ, and its own beside it.
                let version = server.get("implementation_version").or(server.get("version"));
                self.server_version = version.and_then(RawField::text).unwrap_or_default().into();
                return write(out, [payload]);
            }
            _ => return write(out, [payload]),
        };
        let key = after_short(payload, exchange)?;
        let rest = after_short(payload, key)?;
        self.routing_key = Some(payload.get(key + 1..rest)?.to_vec());
        write(out, [&payload[..exchange], &[0, 0], &payload[rest..]])
    }

    /// Copies the payload of a frame from lapin, with the envelope that is staged for it.
    fn put(&mut self, kind: u8, payload: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match (kind, payload.first_chunk()) {
            (METHOD, Some(&BASIC_PUBLISH)) => {
                let key = after_short(payload, 4 + 2)?;
                out.extend_from_slice(payload.get(..key)?);
                out.put_short(&self.staged.front()?.routing_key);
                write(out, [payload.get(after_short(payload, key)?..)?])
            }
            (CONTENT_HEADER, _) => {
                let properties = self.staged.pop_front()?.properties;
                write(out, [payload.get(..CONTENT_PREFIX_BYTES)?, &properties])
            }
            _ => write(out, [payload]),
        }
    }
}

/// Where the short string that starts at `start` ends.
fn after_short(payload: &[u8], start: usize) -> Option<usize> {
    Some(start + 1 + usize::from(*payload.get(start)?))
}

fn write<const N: usize>(out: &mut Vec<u8>, parts: [&[u8]; N]) -> Option<()> {
    parts.into_iter().for_each(|part| out.extend_from_slice(part));
    Some(())
}

/// `edit` is given each frame's type and payload, and writes the payload that takes its place.
async fn copy_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    edit: impl Fn(u8, &[u8], &mut Vec<u8>) -> Option<()>,
) -> io::Result<()> {
    let (mut chunk, mut input, mut out) = (vec![0; READ_BYTES], Vec::new(), Vec::new());
    while let read @ 1.. = from.read(&mut chunk).await? {
        input.extend_from_slice(&chunk[..read]);
        let mut done = 0;
        while let size @ 1.. = copy_frame(&input[done..], &mut out, &edit)? {
            done += size;
        }
        input.drain(..done);
        to.write_all(&out).await?;
        to.flush().await?;
        out.clear();
    }
    Ok(())
}

/// Gives how many bytes it took: none, until the frame is whole.
fn copy_frame(
    input: &[u8],
    out: &mut Vec<u8>,
    edit: impl Fn(u8, &[u8], &mut Vec<u8>) -> Option<()>,
) -> io::Result<usize> {
    let malformed = || io::Error::new(io::ErrorKind::InvalidData, "a frame is not AMQP 0-9-1");
    // No frame is shorter than the protocol header.
    let Some(first) = input.first_chunk::<PROTOCOL_HEADER_BYTES>() else { return Ok(0) };
    if first.starts_with(b"AMQP") {
        out.extend_from_slice(first);
        return Ok(first.len());
    }
    let [kind, channel_high, channel_low, size @ .., _] = *first;
    let size = u32::from_be_bytes(size) as usize;
    if size > MAX_FRAME_BYTES {
        return Err(malformed());
    }
    let end = FRAME_HEAD_BYTES + size;
    match input.get(end) {
        None => return Ok(0),
        Some(&FRAME_END) => {}
        Some(_) => return Err(malformed()),
    }
    out.extend_from_slice(&[kind, channel_high, channel_low]);
    out.put_sized(|out| edit(kind, &input[FRAME_HEAD_BYTES..end], out)).ok_or_else(malformed)?;
    out.push(FRAME_END);
    Ok(end + 1)
}
