//! A reader for pickles of plain data. It has no opcode that names, builds or calls anything.

use super::data::{Data, Items, MAX_VALUES, Value, too_many_values};

/// Referring to a value again takes memory too, so the opcodes have a limit in proportion.
const MAX_STEPS: usize = 5 * MAX_VALUES;

enum Refusal {
    Damaged,
    TooLarge,
    Opcode(u8),
}

use Refusal::{Damaged, TooLarge};

/// What is left of the pickle.
struct Input<'a>(&'a [u8]);

pub fn load(input: &[u8]) -> Result<Data<'_>, String> {
    run(input).map_err(|refusal| match refusal {
        Damaged => "the pickle is damaged or cut short".into(),
        TooLarge => too_many_values(),
        Refusal::Opcode(opcode) => {
            format!("the pickle holds more than plain data (opcode {opcode:#04x})")
        }
    })
}

fn run(bytes: &[u8]) -> Result<Data<'_>, Refusal> {
    let (mut input, mut data) = (Input(bytes), Data::for_bytes(bytes.len()));
    let (mut stack, mut marks) = (Vec::<u32>::new(), Vec::new());
    let mut memo = Memo {
        slots: Vec::new(),
        limit: bytes.len(),
    };
    let mut steps = 0..=MAX_STEPS;
    while steps.next().is_some() {
        // Most of a dump is these, and the jump to an arm below is often guessed wrong.
        while let [b'h', rest @ ..] = input.0 {
            input.0 = rest;
            stack.push(memo.get(input.short_slot()?)?);
            steps.next().ok_or(TooLarge)?;
        }
        let [opcode] = input.bytes()?;
        let index = match opcode {
            b'j' => memo.get(input.long_slot()?)?,
            b'}' => data.add(Value::Dict(Items::NONE)),
            b']' | b')' => data.add(Value::List(Items::NONE)),
            b'N' => data.add(Value::Other),
            0x88 => data.add(Value::Number(1)),
            0x89 => data.add(Value::Number(0)),
            b'K' => data.add(Value::Number(u8::from_le_bytes(input.bytes()?).into())),
            b'M' => data.add(Value::Number(u16::from_le_bytes(input.bytes()?).into())),
            b'J' => data.add(Value::Number(i32::from_le_bytes(input.bytes()?).into())),
            0x8a => data.add(Value::Number(input.long_number()?)),
            b'G' => data.add(Value::Real(f64::from_be_bytes(input.bytes()?))),
            b'X' => match str::from_utf8(input.text()?) {
                Ok(text) => data.add_text(text.into()),
                Err(_) => data.add(Value::Other),
            },
            b't' | 0x85..=0x87 => {
                let start = match opcode {
                    b't' => marks.pop(),
                    _ => stack.len().checked_sub(usize::from(opcode - 0x84)),
                };
                let start = start.ok_or(Damaged)?;
                let items = data.add_items(stack.get(start..).ok_or(Damaged)?);
                stack.truncate(start);
                data.add(Value::List(items))
            }
            b'e' | b'u' => {
                append(&mut data, &mut stack, marks.pop()).ok_or(Damaged)?;
                continue;
            }
            b'a' | b's' => {
                let start = stack.len().checked_sub(if opcode == b'a' { 1 } else { 2 });
                append(&mut data, &mut stack, start).ok_or(Damaged)?;
                continue;
            }
            b'(' if marks.len() == MAX_VALUES => return Err(TooLarge),
            b'(' => {
                marks.push(stack.len());
                continue;
            }
            b'q' => {
                memo.put(input.short_slot()?, *stack.last().ok_or(Damaged)?)?;
                continue;
            }
            b'r' => {
                memo.put(input.long_slot()?, *stack.last().ok_or(Damaged)?)?;
                continue;
            }
            0x80 => {
                let [_protocol] = input.bytes()?;
                continue;
            }
            b'.' => {
                data.root = stack.pop().ok_or(Damaged)?;
                return Ok(data);
            }
            _ => return Err(Refusal::Opcode(opcode)),
        };
        if data.value_count() > MAX_VALUES {
            break;
        }
        stack.push(index);
    }
    Err(TooLarge)
}

/// Moves the stack's items from `start` on into the list or dict below them.
#[inline(always)]
fn append(data: &mut Data, stack: &mut Vec<u32>, start: Option<usize>) -> Option<()> {
    let (below, added) = stack.split_at_checked(start?)?;
    data.extend(*below.last()?, added)?;
    stack.truncate(start?);
    Some(())
}

/// The values that the pickle refers to again.
struct Memo {
    slots: Vec<Option<u32>>,
    /// Writers number the slots in turn, so none is beyond the pickle's length.
    limit: usize,
}

impl Memo {
    fn get(&self, slot: usize) -> Result<u32, Refusal> {
        self.slots.get(slot).copied().flatten().ok_or(Damaged)
    }

    #[inline]
    fn put(&mut self, slot: usize, index: u32) -> Result<(), Refusal> {
        if slot > self.limit {
            return Err(Damaged);
        }
        if slot >= MAX_VALUES {
            return Err(TooLarge);
        }
        if slot >= self.slots.len() {
            self.slots.resize((slot + 1).next_multiple_of(1024), None);
        }
        self.slots[slot] = Some(index);
        Ok(())
    }
}

impl<'a> Input<'a> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Refusal> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Damaged)?;
        self.0 = rest;
        Ok(*bytes)
    }

    fn short_slot(&mut self) -> Result<usize, Refusal> {
        self.bytes().map(|[slot]| slot.into())
    }

    fn long_slot(&mut self) -> Result<usize, Refusal> {
        Ok(u32::from_le_bytes(self.bytes()?) as usize)
    }

    fn text(&mut self) -> Result<&'a [u8], Refusal> {
        let length = u32::from_le_bytes(self.bytes()?);
        self.0.split_off(..length as usize).ok_or(Damaged)
    }

    fn long_number(&mut self) -> Result<i64, Refusal> {
        let [length] = self.bytes()?;
        let digits = self.0.split_off(..usize::from(length)).ok_or(Damaged)?;
        if let Some(lowest) = digits.first_chunk() {
            return Ok(i64::from_le_bytes(*lowest));
        }
        let sign = -i64::from(digits.last().is_some_and(|byte| *byte >= 0x80));
        let highest_first = digits.iter().rev();
        Ok(highest_first.fold(sign, |n, byte| n << 8 | i64::from(*byte)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_values_and_long_numbers() {
        let pickle =
            load(b"\x80\x02}(X\x01\0\0\0a]q\x01(\x8a\x02\x00\xffK\x07eX\x01\0\0\0bh\x01u.")
                .unwrap();
        let (key, list) = pickle.root().entries().last().unwrap();
        let numbers: Vec<_> = list.items().map(|item| item.number()).collect();
        assert_eq!(key, Some("b"));
        assert_eq!(numbers, [Some(-256), Some(7)]);
    }

    #[test]
    fn lists_that_grow_in_turn_keep_their_items() {
        let pickle =
            load(b"\x80\x02]q\0K\x01a]q\x01K\x09ah\0(K\x02K\x03eh\x01K\x08ah\0K\x04a\x86.")
                .unwrap();
        let lists = pickle.root().items();
        let numbers: Vec<Vec<_>> = lists
            .map(|list| list.items().filter_map(|item| item.number()).collect())
            .collect();
        assert_eq!(numbers, [vec![9, 8], vec![1, 2, 3, 4]]);
    }

    #[test]
    fn a_slot_far_out_or_never_filled_is_damage() {
        for pickle in [&b"\x80\x02Nr\xff\xff\xff\xff."[..], b"\x80\x02Nq\x02h\x01."] {
            assert!(load(pickle).err().unwrap().contains("damaged"));
        }
    }

    #[test]
    fn a_call_is_refused() {
        let error = load(b"\x80\x02cos\nsystem\nX\x02\0\0\0id\x85R.")
            .err()
            .unwrap();
        assert!(error.contains("more than plain data"), "{error}");
    }
}
