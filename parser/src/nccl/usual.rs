//! A COLL line exactly as NCCL prints it, read in one pass over its bytes. [`Call::parse`] is the grammar, and takes
//! all other spellings.

use wide::u8x16;

use super::{Call, Operation};
use crate::{MAX_RANKS, grammar::DIGITS};

/// What a COLL line in its usual spelling says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UsualCall<'a> {
    /// The operation and its arguments.
    pub call: Call,
    /// The communicator's address.
    pub comm: u64,
    /// The communicator's number of ranks.
    pub size: u32,
    /// Of the message, which holds only printable ASCII and no other message.
    pub length: usize,
    /// The text behind the buffers.
    arguments: &'a [u8],
}

impl<'a> UsualCall<'a> {
    /// Reads the message at the start of `bytes`. The layers of a model make the same call again and again, so its
    /// arguments are first compared with those of the one `before`.
    #[inline]
    pub fn parse(bytes: &'a [u8], before: Option<&Self>) -> Option<Self> {
        let mut rest = Rest(bytes);
        let operation = rest.operation()?;
        rest.after(b": opCount ")?;
        rest.skip_hex()?;
        rest.after(b" sendbuff ")?.buffer()?;
        rest.after(b" recvbuff ")?.buffer()?;
        let arguments = rest.0;
        if let Some(before) = before.filter(|it| it.call.operation == operation)
            && let Some(after @ [b'\n' | b'\r', ..]) = arguments.strip_prefix(before.arguments)
        {
            let length = bytes.len() - after.len();
            return Some(Self { length, ..*before });
        }
        let call = Call {
            operation,
            count: rest.after(b" count ")?.number(10)?,
            datatype: rest.after(b" datatype ")?.number(10)?.try_into().ok()?,
            reduction: u32::try_from(rest.after(b" op ")?.number(10)?)
                .ok()?
                .min(Call::USER_REDUCTION.into()) as u8,
            root: rest.after(b" root ")?.number(10)?.try_into().ok()?,
        };
        let comm = rest.after(b" comm 0x")?.number(16)?;
        let size = rest
            .after(b" [nranks=")?
            .number(10)
            .filter(|size| *size <= MAX_RANKS.into())? as u32;
        rest.after(b"] stream ")?.pointer()?;
        Some(Self {
            call,
            comm,
            size,
            length: bytes.len() - rest.0.len(),
            arguments: &arguments[..arguments.len() - rest.0.len()],
        })
    }
}

/// A bit for each.
#[inline(always)]
fn hex_digits(block: &[u8; 16]) -> u32 {
    let block = u8x16::from(*block);
    let within = |first: u8, last: u8| block.simd_eq(block.max(first.into()).min(last.into()));
    (within(b'0', b'9') | within(b'a', b'f')).to_bitmask()
}

#[inline(never)]
fn past_rare_pointer(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = Rest(bytes);
    rest.pointer()?;
    Some(rest.0)
}

struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline(always)]
    fn after<const N: usize>(&mut self, text: &[u8; N]) -> Option<&mut Self> {
        self.0 = self
            .0
            .split_first_chunk()
            .filter(|(start, _)| *start == text)?
            .1;
        Some(self)
    }

    #[inline(always)]
    fn operation(&mut self) -> Option<Operation> {
        let (name, operation) = match self.0.first_chunk::<7>()? {
            b"AllRedu" => (self.after(b"AllReduce"), Operation::AllReduce),
            b"AllGath" => (self.after(b"AllGather"), Operation::AllGather),
            b"ReduceS" => (self.after(b"ReduceScatter"), Operation::ReduceScatter),
            b"Send: o" => (self.after(b"Send"), Operation::PointToPoint),
            b"Recv: o" => (self.after(b"Recv"), Operation::PointToPoint),
            b"Broadca" => (self.after(b"Broadcast"), Operation::Broadcast),
            b"Reduce:" => (self.after(b"Reduce"), Operation::Reduce),
            _ => return None,
        };
        name.and(Some(operation))
    }

    /// Sixteen digits cannot overflow. The next field refuses a seventeenth.
    #[inline(always)]
    fn number(&mut self, radix: u8) -> Option<u64> {
        let (mut value, mut length) = (0, 0);
        for byte in self.0.iter().take(16) {
            let digit = DIGITS[usize::from(*byte)];
            if digit >= radix {
                break;
            }
            (value, length) = (value * u64::from(radix) + u64::from(digit), length + 1);
        }
        self.0 = &self.0[length..];
        (length > 0).then_some(value)
    }

    /// Like [`Self::number`], where the value is of no use.
    #[inline(always)]
    fn skip_hex(&mut self) -> Option<()> {
        let Some(block) = self.0.first_chunk() else {
            return self.number(16).map(drop);
        };
        let length = hex_digits(block).trailing_ones() as usize;
        self.0 = &self.0[length..];
        (length > 0).then_some(())
    }

    /// A buffer's address nearly always has twelve digits. On that guess the processor reads on before it has counted.
    #[inline(always)]
    fn buffer(&mut self) -> Option<()> {
        if let Some(block) = self.0.first_chunk::<16>()
            && block.starts_with(b"0x")
            // Bytes 2 to 13 are digits, and byte 14 is none.
            && hex_digits(block) & 0x7ffc == 0x3ffc
        {
            self.0 = &self.0[14..];
            return Some(());
        }
        self.0 = past_rare_pointer(self.0)?;
        Some(())
    }

    #[inline(always)]
    fn pointer(&mut self) -> Option<()> {
        match self.after(b"0x") {
            Some(rest) => rest.skip_hex(),
            None => self.after(b"(nil)").map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    fn message() -> impl Strategy<Value = String> {
        let operation = select(&["AllReduce", "Send", "Recv"]);
        let end = select(&["0x1\n", "0x1\r\n", "0x12\n", "0x1", "(nil)\n", "(nil) x\n"]);
        (operation, 9..11, 9..11, end).prop_map(|(operation, number, count, end)| {
            format!(
                "{operation}: opCount {number} sendbuff 0x1 recvbuff 0x2 count {count} datatype 9 op 0 root 0 \
                 comm 0x10 [nranks=2] stream {end}"
            )
        })
    }

    proptest! {
        #[test]
        fn the_call_before_changes_nothing(first in message(), second in message()) {
            let before = UsualCall::parse(first.as_bytes(), None).unwrap();
            let afresh = UsualCall::parse(second.as_bytes(), None);
            prop_assert_eq!(UsualCall::parse(second.as_bytes(), Some(&before)), afresh);
        }
    }
}
