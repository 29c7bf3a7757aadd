//! The functions that CUDA gives to kernels: `printf`, `assert`, `malloc` and `free`.

use fish_printf::{Arg, printf_c_locale};

use super::warp::Turn;
use super::{Halt, Step};
use crate::driver::sim::interpreter::code::Call;
use crate::driver::sim::interpreter::math::extend;

/// The size of the buffer for `printf`, as on a GPU. What does not fit is lost.
const OUTPUT_BYTES: usize = 1 << 20;
/// No field is wider or more precise than this, whatever is asked for.
const MAX_FIELD: i64 = 4096;

/// The values after a format, which lie side by side, each aligned to its size.
struct Values {
    lane: usize,
    op: usize,
    next: u64,
    count: u32,
}

impl Turn<'_> {
    /// `vprintf(format, values)`
    pub fn print(&mut self, lane: usize, call: &Call, op: usize) -> Step {
        self.heed_stop(lane, op)?;
        let [format, next] = [0, 1].map(|index| self.argument(lane, call, index));
        let (format, mut values) =
            (self.string(lane, op, format)?, Values { lane, op, next, count: 0 });
        let (mut text, mut rest) = (String::new(), &format[..]);
        while text.len() < OUTPUT_BYTES
            && let Some((before, after)) = rest.split_once('%')
        {
            text += before;
            let options = after.trim_start_matches(|it| "-+ #0123456789.*hlzjtL".contains(it));
            let options = &after[..after.len() - options.len()];
            let mut after = after[options.len()..].chars();
            self.format(options, after.next(), &mut values, &mut text)?;
            rest = after.as_str();
        }
        text += rest;

        let mut output = self.launch.run.output.lock();
        let room = OUTPUT_BYTES.saturating_sub(output.len());
        output.extend(text.bytes().take(room));
        self.give(lane, call, values.count.into());
        Ok(())
    }

    /// `malloc(bytes)`
    pub fn allocate(&mut self, lane: usize, call: &Call) {
        let (bytes, heap) = (self.argument(lane, call, 0), self.launch.variables.heap.as_ref());
        self.give(lane, call, heap.and_then(|heap| heap.lock().allocate(bytes)).unwrap_or(0));
    }

    /// `free(pointer)`
    pub fn free(&mut self, lane: usize, call: &Call, op: usize) -> Step {
        let (address, heap) = (self.argument(lane, call, 0), self.launch.variables.heap.as_ref());
        if address != 0 && heap.and_then(|heap| heap.lock().free(address)).is_none() {
            let deed = format!("freed address {address:#x}, which is free or not from `malloc`");
            return Err(self.fault(lane, op, deed));
        }
        Ok(())
    }

    /// `__assertfail(condition, file, line, function, character size)`
    pub fn fail_assertion(&mut self, lane: usize, call: &Call, op: usize) -> Step<Halt> {
        let [condition, file, line] = [0, 1, 2].map(|index| self.argument(lane, call, index));
        let (condition, file) = (self.string(lane, op, condition)?, self.string(lane, op, file)?);
        let mut deed = format!("failed the assertion `{condition}`");
        if self.launch.kernel.origins[op].source.is_none() {
            deed += &format!(" at {file}:{}", line as u32);
        }
        Ok(self.fault(lane, op, deed))
    }

    /// Appends one conversion, such as `%-8.3f`. One that means nothing is printed as it stands.
    fn format(
        &mut self,
        options: &str,
        letter: Option<char>,
        values: &mut Values,
        text: &mut String,
    ) -> Step {
        let Some(letter) = letter.filter(|&letter| "diouxXcpseEfFgGaA".contains(letter)) else {
            *text += &format!("%{options}");
            text.extend(letter.filter(|&letter| letter != '%'));
            return Ok(());
        };
        let mut pattern = String::from("%");
        let mut arguments = Vec::new();
        let fields = options.trim_end_matches(char::is_alphabetic);
        let sizes = fields.trim_start_matches(|it| "-+ #0".contains(it));
        pattern += &fields[..fields.len() - sizes.len()];
        for (index, size) in sizes.splitn(2, '.').enumerate() {
            let size = match size {
                "*" => extend(self.next_value(values, 4)?, 4, true).cast_signed(),
                digits => digits.parse().unwrap_or(0),
            };
            pattern += if index == 0 { "*" } else { ".*" };
            arguments.push(Arg::SInt(size.clamp(-MAX_FIELD, MAX_FIELD), 32));
        }
        pattern.push(letter);

        let bytes = match &options[fields.len()..] {
            "hh" => 1,
            "h" => 2,
            "" => 4,
            _ => 8,
        };
        let is_whole = "diouxXc".contains(letter);
        let bits = self.next_value(values, if is_whole { bytes.max(4) } else { 8 })?;
        arguments.push(match letter {
            'd' | 'i' => Arg::SInt(extend(bits, bytes.into(), true).cast_signed(), 64),
            'c' => Arg::UInt(bits & 0xff),
            's' if bits == 0 => Arg::Str("(null)"),
            's' => Arg::String(self.string(values.lane, values.op, bits)?),
            'p' => Arg::UInt(bits),
            _ if is_whole => Arg::UInt(extend(bits, bytes.into(), false)),
            _ => Arg::Float(f64::from_bits(bits)),
        });
        if printf_c_locale(text, &*pattern, &mut arguments).is_err() {
            *text += &format!("%{options}{letter}");
        }
        Ok(())
    }

    fn next_value(&mut self, values: &mut Values, bytes: u8) -> Step<u64> {
        let address = values.next.checked_next_multiple_of(bytes.into()).unwrap_or(0);
        (values.next, values.count) = (address.wrapping_add(bytes.into()), values.count + 1);
        self.peek(values.lane, values.op, address, bytes)
    }

    fn argument(&mut self, lane: usize, call: &Call, index: usize) -> u64 {
        let Some(place) = call.arguments.get(index) else { return 0 };
        let bytes = self.warp.stacks.in_frame(lane, place).iter().take(8);
        bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn give(&mut self, lane: usize, call: &Call, value: u64) {
        if let Some(result) = call.results.first() {
            let result = self.warp.stacks.in_frame(lane, result);
            result.iter_mut().zip(value.to_le_bytes()).for_each(|(to, from)| *to = from);
        }
    }

    fn string(&mut self, lane: usize, op: usize, start: u64) -> Step<String> {
        let mut bytes = Vec::new();
        while bytes.len() < OUTPUT_BYTES
            && let byte @ 1.. = self.peek(lane, op, start + bytes.len() as u64, 1)?
        {
            bytes.push(byte as u8);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
