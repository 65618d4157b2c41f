//! Just enough of the AMQP 0-9-1 encoding.

use super::Error;

pub(super) const METHOD: u8 = 1;
pub(super) const HEADER: u8 = 2;
pub(super) const BODY: u8 = 3;
pub(super) const HEARTBEAT: u8 = 8;
pub(super) const FRAME_END: u8 = 0xCE;
/// Type, channel and length before the payload.
pub(super) const FRAME_PREFIX_BYTES: usize = 7;
pub(super) const FRAME_OVERHEAD_BYTES: usize = FRAME_PREFIX_BYTES + 1;

/// A class and a method within it.
pub(super) type MethodId = (u16, u16);

pub(super) const CONNECTION_START: MethodId = (10, 10);
pub(super) const CONNECTION_START_OK: MethodId = (10, 11);
pub(super) const CONNECTION_TUNE: MethodId = (10, 30);
pub(super) const CONNECTION_TUNE_OK: MethodId = (10, 31);
pub(super) const CONNECTION_OPEN: MethodId = (10, 40);
pub(super) const CONNECTION_CLOSE: MethodId = (10, 50);
pub(super) const CHANNEL_OPEN: MethodId = (20, 10);
pub(super) const CHANNEL_CLOSE: MethodId = (20, 40);
pub(super) const EXCHANGE_DECLARE: MethodId = (40, 10);
pub(super) const QUEUE_DECLARE: MethodId = (50, 10);
pub(super) const QUEUE_BIND: MethodId = (50, 20);
pub(super) const QUEUE_DELETE: MethodId = (50, 40);
pub(super) const BASIC_QOS: MethodId = (60, 10);
pub(super) const BASIC_CONSUME: MethodId = (60, 20);
pub(super) const BASIC_CANCEL: MethodId = (60, 30);
pub(super) const BASIC_CANCEL_OK: MethodId = (60, 31);
pub(super) const BASIC_PUBLISH: MethodId = (60, 40);
pub(super) const BASIC_DELIVER: MethodId = (60, 60);
pub(super) const BASIC_ACK: MethodId = (60, 80);
pub(super) const BASIC_NACK: MethodId = (60, 120);
pub(super) const CONFIRM_SELECT: MethodId = (85, 10);

/// Appends one frame to a buffer. The frame is whole once the writer is dropped.
pub(super) struct FrameWriter<'a> {
    output: &'a mut Vec<u8>,
    payload_start: usize,
}

impl<'a> FrameWriter<'a> {
    pub(super) fn new(output: &'a mut Vec<u8>, kind: u8, channel: u8) -> Self {
        output.extend_from_slice(&[kind, 0, channel, 0, 0, 0, 0]);
        Self { payload_start: output.len(), output }
    }

    /// Starts a method frame, on channel 1 unless it concerns the connection.
    pub(super) fn method(output: &'a mut Vec<u8>, (class, method): MethodId) -> Self {
        Self::new(output, METHOD, u8::from(class != CONNECTION_START.0)).u16(class).u16(method)
    }

    pub(super) fn raw(self, bytes: &[u8]) -> Self {
        self.output.extend_from_slice(bytes);
        self
    }

    pub(super) fn u8(self, value: u8) -> Self {
        self.raw(&[value])
    }

    pub(super) fn u16(self, value: u16) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn u32(self, value: u32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn u64(self, value: u64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub(super) fn short_string(self, text: &str) -> Self {
        self.u8(text.len().try_into().expect("names fit in 255 bytes")).raw(text.as_bytes())
    }

    pub(super) fn long_string(self, text: &str) -> Self {
        self.u32(text.len() as u32).raw(text.as_bytes())
    }

    /// Writes whatever `fill` writes, after its length: the shape of a field table.
    pub(super) fn table(self, fill: impl FnOnce(Self) -> Self) -> Self {
        let writer = self.u32(0);
        let start = writer.output.len();
        let writer = fill(writer);
        patch_length(writer.output, start);
        writer
    }

    pub(super) fn arguments(self, fields: &[(&str, Argument<'_>)]) -> Self {
        self.table(|table| {
            fields.iter().fold(table, |table, &(name, value)| {
                let table = table.short_string(name);
                match value {
                    Argument::Text(text) => table.u8(b'S').long_string(text),
                    Argument::Number(number) => table.u8(b'l').u64(number),
                    Argument::True => table.u8(b't').u8(1),
                }
            })
        })
    }
}

/// A value in a table of arguments or headers.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    Text(&'a str),
    Number(u64),
    True,
}

impl Drop for FrameWriter<'_> {
    fn drop(&mut self) {
        patch_length(self.output, self.payload_start);
        self.output.push(FRAME_END);
    }
}

fn patch_length(output: &mut [u8], start: usize) {
    let length = (output.len() - start) as u32;
    output[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// Reads the fields of a frame's payload.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Error::Protocol("a short frame"))?;
        self.0 = rest;
        Ok(*head)
    }

    pub(super) fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_be_bytes)
    }

    pub(super) fn short_string(&mut self) -> Result<&'a [u8], Error> {
        let length = usize::from(self.u8()?);
        self.0.split_off(..length).ok_or(Error::Protocol("a short frame"))
    }
}
