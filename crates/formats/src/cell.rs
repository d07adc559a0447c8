//! Untyped values, as spans of a chunk's bytes.

/// The room that [`Store::copy`] needs past what it appends, if it is not to grow its buffer.
pub const SPARE_BYTES: usize = 64;

/// What a reader knows about a value before it is typed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    /// Unquoted CSV, or XML text. It can be any type, and is null when empty.
    Bare,
    /// Quoted CSV. It can be any type, and is the empty text when empty.
    Quoted,
    /// The source says it is text, so it is never inferred to be a number or a boolean.
    Text,
    /// A number, boolean or date that the source typed, spelt the standard way.
    Literal,
    /// On a tape only: the span counts tokens, not bytes.
    Object,
    List,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    start: u32,
    length_and_kind: u32,
}

impl Cell {
    pub const NULL: Self = Self { start: 0, length_and_kind: 0 };

    /// The record limit keeps `length` within its 29 bits.
    #[inline]
    pub fn new(kind: Kind, start: usize, length: usize) -> Self {
        Self { start: start as u32, length_and_kind: (length as u32) << 3 | kind as u32 }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.length_and_kind & 7 {
            1 => Kind::Bare,
            2 => Kind::Quoted,
            3 => Kind::Text,
            4 => Kind::Literal,
            5 => Kind::Object,
            6 => Kind::List,
            _ => Kind::Null,
        }
    }

    #[inline]
    pub fn start(self) -> usize {
        self.start as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        (self.length_and_kind >> 3) as usize
    }
}

/// The bytes that cells point into: the chunk, and after it whatever had to be rewritten.
#[derive(Clone, Default)]
pub struct Store<'a> {
    input: &'a [u8],
    rewritten: Vec<u8>,
}

impl<'a> Store<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, rewritten: Vec::new() }
    }

    #[inline]
    pub fn get(&self, cell: Cell) -> &[u8] {
        match cell.start().checked_sub(self.input.len()) {
            None => &self.input[cell.start()..][..cell.len()],
            Some(start) => &self.rewritten[start..][..cell.len()],
        }
    }

    /// The 16 bytes from a cell's start, if they lie in the chunk. Reading past its end spares branches on its length.
    #[inline(always)]
    pub fn block(&self, cell: Cell) -> Option<&[u8; 16]> {
        self.input.get(cell.start()..cell.start() + 16)?.try_into().ok()
    }

    /// A cell for `bytes`, which are copied unless they lie in the chunk.
    #[inline]
    pub fn put(&mut self, kind: Kind, bytes: &[u8]) -> Cell {
        let offset = bytes.as_ptr().addr().wrapping_sub(self.input.as_ptr().addr());
        if offset < self.input.len() {
            return Cell::new(kind, offset, bytes.len());
        }
        self.write(kind, |out| out.extend_from_slice(bytes))
    }

    /// Appends `bytes`. Copying a fixed length from the chunk and dropping the excess beats a copy whose length varies.
    #[inline(always)]
    pub fn copy(&self, bytes: &[u8], out: &mut Vec<u8>) {
        let offset = bytes.as_ptr().addr().wrapping_sub(self.input.as_ptr().addr());
        match self
            .input
            .get(offset..)
            .and_then(<[u8]>::first_chunk::<SPARE_BYTES>)
            .filter(|_| bytes.len() <= SPARE_BYTES)
        {
            Some(block) => {
                out.extend_from_slice(block);
                out.truncate(out.len() - SPARE_BYTES + bytes.len());
            }
            None => out.extend_from_slice(bytes),
        }
    }

    /// A cell for whatever `write` appends.
    pub fn write(&mut self, kind: Kind, write: impl FnOnce(&mut Vec<u8>)) -> Cell {
        let start = self.rewritten.len();
        write(&mut self.rewritten);
        Cell::new(kind, self.input.len() + start, self.rewritten.len() - start)
    }

    pub fn rewritten_bytes(&self) -> usize {
        self.rewritten.len()
    }

    /// Forgets everything but the chunk.
    pub fn clear(&mut self) {
        self.rewritten.clear();
    }
}

/// One column of cells: every `stride`th, starting with the first.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub store: &'a Store<'a>,
    pub cells: &'a [Cell],
    pub stride: usize,
    pub rows: usize,
}

impl<'a> Cells<'a> {
    /// The row's kind and its trimmed bytes.
    #[inline(always)]
    pub fn get(&self, row: usize) -> (Kind, &'a [u8]) {
        let cell = self.cells[row * self.stride];
        (cell.kind(), trim(self.store.get(cell)))
    }

    pub fn untrimmed(&self, row: usize) -> &'a [u8] {
        self.store.get(self.cells[row * self.stride])
    }
}

/// Drops Unicode white space from both ends.
#[inline(always)]
pub fn trim(bytes: &[u8]) -> &[u8] {
    match (bytes.first(), bytes.last()) {
        (Some(0x21..=0x7f), Some(0x21..=0x7f)) | (None, _) => bytes,
        _ => trim_slowly(bytes),
    }
}

fn trim_slowly(bytes: &[u8]) -> &[u8] {
    let bytes = bytes.trim_ascii();
    match (bytes.first(), bytes.last()) {
        (Some(0x21..=0x7f), Some(0x21..=0x7f)) => bytes,
        _ => simdutf8::basic::from_utf8(bytes).map_or(bytes, |text| text.trim().as_bytes()),
    }
}
