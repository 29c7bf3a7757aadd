//! Code for a device, in the form that drivers take, shared by all workers that load it.

use std::sync::OnceLock;

use crate::error::Result;
use crate::ptx::{self, Outline};

pub(crate) struct Image {
    /// Aligned for a binary, and with a zero at the end for text.
    words: Vec<u64>,
    len: usize,
    /// `None` for a binary.
    outline: Option<OnceLock<Result<Outline>>>,
}

impl Image {
    pub fn ptx(text: &str) -> Image {
        Image { outline: Some(OnceLock::new()), ..Image::binary(text.as_bytes()) }
    }

    /// A cubin or a fatbin.
    pub fn binary(bytes: &[u8]) -> Image {
        let mut words = vec![0u64; bytes.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Image { words, len: bytes.len(), outline: None }
    }

    /// Reaches the zero after the bytes too.
    #[cfg(feature = "cuda")]
    pub fn as_ptr(&self) -> *const u64 {
        self.words.as_ptr()
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    pub fn is_ptx(&self) -> bool {
        self.outline.is_some()
    }

    /// `None` for a binary.
    pub fn text(&self) -> Option<&str> {
        self.is_ptx().then(|| str::from_utf8(self.bytes()).expect("it was text"))
    }

    /// Read by whoever asks first. `None` for a binary.
    pub fn outline(&self) -> Result<Option<&Outline>> {
        let read = || ptx::outline(self.text().expect("it is PTX"));
        let outline = self.outline.as_ref().map(|it| it.get_or_init(read).as_ref());
        outline.transpose().map_err(Clone::clone)
    }
}
