//! Spreads nested records over flat tables: objects flatten, and lists become text or child tables.

use std::{collections::HashMap, sync::Arc};

use headwater_spec::{DataType, Error, Normalization, Result, names};

use crate::{
    Fault, Piece, TableInfo, TablePiece, Unparsed,
    block::{Emit, Typer, quoted},
    cell::{Cell, Cells, Kind},
    json,
    layout::{Origin, Slot, TAG, base_name, join},
    limits,
    tape::{Members, Tape, Token},
};

/// A block ends once its tables have this many cells between them, so that its text is still in the cache.
const BLOCK_CELLS: usize = 12 << 10;
const BLOCK_MIN_ROWS: usize = 256;
const NONE: usize = usize::MAX;

/// The types that a source declares, by path in reference form.
pub type DeclaredTypes = HashMap<String, DataType>;

/// A place in the records' structure, with what has been decided about it.
struct Node {
    key: Box<[u8]>,
    /// The table that values here belong to, and the keys from its row to here.
    table: usize,
    origin: Origin,
    path: String,
    members: foldhash::HashMap<Box<[u8]>, usize>,
    /// Records mostly repeat their key order, so these two usually spare the look-up.
    first_member: usize,
    next_member: usize,
    column: Option<Option<usize>>,
    /// Whether anything inside an object or list here is kept.
    kept: Option<bool>,
    /// The nodes for the rows of the child tables of a list and of an object here.
    rows_of_child: [usize; 2],
    /// The node for this key's next appearance in one row.
    repeat: usize,
    /// The visit to its parent in which the key was last met.
    visit: u64,
    is_json: bool,
    leads_to_split: bool,
}

struct LocalTable {
    piece: TablePiece,
    columns: Vec<(Slot, Vec<Cell>)>,
}

pub struct Shredder<'a> {
    typer: Typer<'a>,
    declared: &'a DeclaredTypes,
    chunk: usize,
    pub tape: Tape<'a>,
    nodes: Vec<Node>,
    tables: Vec<LocalTable>,
    pending: Piece,
    /// For `split_on`: the item that stands in for each list on the way, by token.
    chosen: Vec<(usize, Cell)>,
    has_json_cells: bool,
    visits: u64,
    sightings: usize,
    scratch: Vec<u8>,
}

impl<'a> Shredder<'a> {
    pub fn new(typer: Typer<'a>, declared: &'a DeclaredTypes, chunk: usize, tape: Tape<'a>) -> Self {
        let root = LocalTable { piece: TablePiece::new(typer.layout.root()), columns: Vec::new() };
        let mut shredder = Self {
            typer,
            declared,
            chunk,
            tape,
            nodes: Vec::new(),
            tables: vec![root],
            pending: Piece::default(),
            chosen: Vec::new(),
            has_json_cells: typer.layout.rules.has_json_cells(),
            visits: 0,
            sightings: 0,
            scratch: Vec::new(),
        };
        shredder.add_node(&[], 0, Vec::new(), String::new());
        shredder
    }

    /// Adds the object at `token` as a record.
    pub fn record(&mut self, token: usize, line: u64) -> Result<()> {
        let record = self.tape.tokens[token].value;
        let mut faults = Vec::new();
        if self.has_json_cells {
            self.parse_json_cells(0, token, &mut faults);
        }
        let row = self.tables[0].piece.rows;
        self.pending.faults.extend(faults.into_iter().map(|(value, error)| Fault { table: 0, row, value, error }));
        let added =
            if self.typer.layout.rules.split_on.is_some() { self.split(record, 0, record) } else { self.row(record) };
        self.pending.lines.resize(self.tables[0].piece.rows, line);
        added.map_err(|error| error.at_line(line))
    }

    pub fn unparsed(&mut self, bytes: &[u8], error: Error) {
        self.pending.unparsed.push(Unparsed { bytes: bytes.to_vec(), error });
    }

    pub fn is_full(&self) -> bool {
        let cells: usize = self.tables.iter().map(|table| table.piece.rows * table.columns.len()).sum();
        let rows = self.tables[0].piece.rows;
        (cells >= BLOCK_CELLS && rows >= BLOCK_MIN_ROWS)
            || cells >= 256 * BLOCK_CELLS
            || rows.max(self.pending.unparsed.len()) >= 8192
            || self.tape.store.rewritten_bytes() >= limits::MAX_FIELD_BYTES
    }

    /// Types the rows so far and hands them on.
    pub fn flush(&mut self, emit: Emit) -> Result<()> {
        let mut piece = std::mem::take(&mut self.pending);
        for table in &mut self.tables {
            let empty = TablePiece::new(table.piece.table.clone());
            let rows = table.piece.rows;
            piece.tables.push(std::mem::replace(&mut table.piece, empty));
            for (slot, cells) in table.columns.iter_mut().filter(|(_, cells)| !cells.is_empty()) {
                cells.resize(rows, Cell::NULL);
                self.typer.add_column(&mut piece, slot, Cells { store: &self.tape.store, cells, stride: 1, rows })?;
                cells.clear();
            }
        }
        emit(piece)
    }

    fn row(&mut self, record: Cell) -> Result<()> {
        self.tables[0].piece.rows += 1;
        self.members(0, record)
    }

    /// Makes a row for each item of the lists that lead from `value` to `split_on`.
    fn split(&mut self, record: Cell, node: usize, value: Cell) -> Result<()> {
        let mut members = Members::of(if value.kind() == Kind::Object { value } else { Cell::NULL });
        while let Some(token) = members.next(&self.tape) {
            let Token { key, value, .. } = self.tape.tokens[token];
            let member = self.member(node, NONE, key);
            if !self.nodes[member].leads_to_split {
                continue;
            }
            if value.kind() != Kind::List {
                return self.split(record, member, value);
            }
            self.is_kept(member);
            let mut items = Members::of(value);
            let mut next = items.next(&self.tape);
            loop {
                // A record with an empty list still gives a row, with nulls for the item.
                let item = next.map_or(Cell::NULL, |item| self.tape.tokens[item].value);
                self.chosen.push((token, item));
                self.split(record, member, item)?;
                self.chosen.pop();
                next = items.next(&self.tape);
                if next.is_none() {
                    return Ok(());
                }
            }
        }
        self.row(record)
    }

    /// Replaces the text of each `type: json` field by the value that it spells.
    fn parse_json_cells(&mut self, node: usize, token: usize, faults: &mut Vec<(Option<String>, Error)>) {
        let value = self.tape.tokens[token].value;
        if self.nodes[node].is_json && matches!(value.kind(), Kind::Bare | Kind::Quoted | Kind::Text) {
            let text = self.tape.store.get(value).to_vec();
            let parsed = json::parse_cell(&text, &mut self.tape, &self.typer.layout.read.null_values);
            self.tape.tokens[token].value = parsed.unwrap_or_else(|error| {
                let path = &self.nodes[node].path;
                let shown =
                    (!self.typer.layout.rules.is_private(path)).then(|| String::from_utf8_lossy(&text).into_owned());
                let message =
                    shown.as_ref().map_or(error.message.clone(), |_| format!("{} in {}", error.message, quoted(&text)));
                faults.push((shown, Error { message, ..error }.in_column(path)));
                Cell::NULL
            });
        }
        let value = self.tape.tokens[token].value;
        let mut members =
            Members::of(if matches!(value.kind(), Kind::Object | Kind::List) { value } else { Cell::NULL });
        while let Some(member) = members.next(&self.tape) {
            let key = self.tape.tokens[member].key;
            if key.kind() != Kind::Null {
                let inner = self.member(node, NONE, key);
                self.parse_json_cells(inner, member, faults);
            } else if matches!(self.tape.tokens[member].value.kind(), Kind::Object | Kind::List) {
                self.parse_json_cells(node, member, faults);
            }
        }
    }

    fn members(&mut self, node: usize, object: Cell) -> Result<()> {
        self.visits += 1;
        let visit = self.visits;
        let mut previous = NONE;
        let mut members = Members::of(object);
        while let Some(token) = members.next(&self.tape) {
            let Token { key, mut value, .. } = self.tape.tokens[token];
            if key.kind() == Kind::Null {
                self.scalar(node, value)?;
                continue;
            }
            previous = self.member(node, previous, key);
            let mut member = previous;
            while self.nodes[member].visit == visit {
                member = self.repeat_of(member)?;
            }
            self.nodes[member].visit = visit;
            if let Some((_, item)) = self.chosen.iter().find(|(list, _)| *list == token) {
                value = *item;
            }
            match value.kind() {
                Kind::Object | Kind::List => self.branch(member, value)?,
                _ => self.scalar(member, value)?,
            }
        }
        Ok(())
    }

    fn branch(&mut self, node: usize, value: Cell) -> Result<()> {
        let as_text = || {
            self.typer
                .layout
                .rules
                .field(&self.nodes[node].path)
                .is_some_and(|field| field.data_type == Some(DataType::String))
        };
        let is_list = value.kind() == Kind::List;
        let normalization = self.typer.layout.rules.settings.normalization;
        // A field pinned to `string` keeps an object as JSON text.
        if self.nodes[node].kept.is_none() && !is_list && as_text() {
            return self.as_text(node, value);
        }
        if !self.is_kept(node) {
            return Ok(());
        }
        match (is_list, normalization) {
            (true, Normalization::Single) => self.as_text(node, value),
            (true, _) => {
                let rows = self.rows_of_child(node, true)?;
                let mut items = Members::of(value);
                let mut index = 0;
                while let Some(item) = items.next(&self.tape) {
                    self.child_row(node, rows, index, self.tape.tokens[item].value)?;
                    index += 1;
                }
                Ok(())
            }
            (false, Normalization::ListsObjects) if !self.nodes[node].leads_to_split => {
                let rows = self.rows_of_child(node, false)?;
                self.child_row(node, rows, 0, value)
            }
            (false, _) if value.len() == 0 => self.scalar(node, Cell::NULL),
            (false, _) => self.members(node, value),
        }
    }

    fn child_row(&mut self, parent: usize, rows: usize, index: i64, item: Cell) -> Result<()> {
        let parent_row = self.tables[self.nodes[parent].table].piece.rows - 1;
        let piece = &mut self.tables[self.nodes[rows].table].piece;
        piece.rows += 1;
        piece.parent_rows.push(parent_row as u32);
        piece.indexes.push(index);
        match item.kind() {
            Kind::Object => self.members(rows, item),
            Kind::List => self.branch(rows, item),
            Kind::Null => Ok(()),
            _ => self.scalar(rows, item),
        }
    }

    fn as_text(&mut self, node: usize, value: Cell) -> Result<()> {
        let path = &self.nodes[node].path;
        if let Some(hidden) = self.typer.layout.rules.hidden_inside(path) {
            return Err(Error::data(format!(
                "`{hidden}` is masked or excluded, but `{path}` is kept whole, as JSON text"
            ))
            .remedy(format!("set `normalization: lists`, or mask or exclude all of `{path}`")));
        }
        self.scratch.clear();
        self.tape.write_json(value, &mut self.scratch);
        if self.scratch.len() > limits::MAX_FIELD_BYTES {
            return Err(limits::field_too_large()
                .in_column(path)
                .remedy("set `records`, `split_on` or `normalization: lists`"));
        }
        let text = self.tape.store.put(Kind::Text, &self.scratch);
        self.scalar_of(node, text, true)
    }

    #[inline]
    fn scalar(&mut self, node: usize, value: Cell) -> Result<()> {
        self.scalar_of(node, value, false)
    }

    #[inline(always)]
    fn scalar_of(&mut self, node: usize, value: Cell, is_json_text: bool) -> Result<()> {
        let column = match self.nodes[node].column {
            Some(column) => column,
            None => self.bind(node, is_json_text)?,
        };
        if let Some(column) = column {
            let table = &mut self.tables[self.nodes[node].table];
            let cells = &mut table.columns[column].1;
            if cells.len() + 1 != table.piece.rows {
                cells.resize(table.piece.rows - 1, Cell::NULL);
            }
            cells.push(value);
        }
        Ok(())
    }

    #[cold]
    fn bind(&mut self, node: usize, is_json_text: bool) -> Result<Option<usize>> {
        let Node { table, origin, path, .. } = &self.nodes[node];
        let table = &mut self.tables[*table];
        self.sightings += 1;
        let origins = [(origin.clone(), (self.chunk, self.sightings))];
        let declared = self.declared.get(path).copied().filter(|_| !is_json_text);
        let slot = self.typer.layout.bind(&table.piece.table, self.typer.file, &origins, |_| declared)?.pop().flatten();
        let column = slot.map(|slot| {
            table.columns.push((slot, Vec::new()));
            table.columns.len() - 1
        });
        self.nodes[node].column = Some(column);
        Ok(column)
    }

    #[inline]
    fn is_kept(&mut self, node: usize) -> bool {
        let Node { kept, path, .. } = &mut self.nodes[node];
        *kept.get_or_insert_with(|| {
            self.typer.layout.saw_branch(path);
            self.typer.layout.rules.keeps_part_of(path)
        })
    }

    /// The node for `key` in the object at `node`, where it follows the member `previous`.
    #[inline(always)]
    fn member(&mut self, node: usize, previous: usize, key: Cell) -> usize {
        let expected = if previous == NONE { self.nodes[node].first_member } else { self.nodes[previous].next_member };
        if self.nodes.get(expected).is_some_and(|member| same_bytes(&member.key, self.tape.store.get(key))) {
            return expected;
        }
        let member = self.find_member(node, key);
        *(if previous == NONE { &mut self.nodes[node].first_member } else { &mut self.nodes[previous].next_member }) =
            member;
        member
    }

    #[inline(never)]
    fn find_member(&mut self, node: usize, key: Cell) -> usize {
        if let Some(&member) = self.nodes[node].members.get(self.tape.store.get(key)) {
            return member;
        }
        let key: Box<[u8]> = self.tape.store.get(key).into();
        let name = [String::from_utf8_lossy(&key).into_owned()];
        let parent = &self.nodes[node];
        let path = join(&parent.path, &names::reference(&base_name(&name)));
        let member = self.add_node(&key, parent.table, [&parent.origin[..], &name].concat(), path);
        self.nodes[node].members.insert(key, member);
        member
    }

    #[cold]
    fn repeat_of(&mut self, node: usize) -> Result<usize> {
        if self.nodes[node].repeat == NONE {
            let Node { table, origin, path, .. } = &self.nodes[node];
            let mut origin = origin.clone();
            origin.last_mut().into_iter().for_each(|key| key.push(TAG));
            if origin.last().is_some_and(|key| key.matches(TAG).count() > limits::MAX_COLUMNS) {
                return Err(limits::too_many_columns());
            }
            self.nodes[node].repeat = self.add_node(&[], *table, origin, path.clone());
        }
        Ok(self.nodes[node].repeat)
    }

    fn rows_of_child(&mut self, node: usize, is_list: bool) -> Result<usize> {
        if self.nodes[node].rows_of_child[usize::from(is_list)] == NONE {
            let Node { table, origin, path, .. } = &self.nodes[node];
            let info: Arc<TableInfo> =
                self.typer.layout.child_table(&self.tables[*table].piece.table, origin, is_list)?;
            let path = path.clone();
            // Two spellings of one key share the table, and so its node.
            let table =
                self.tables.iter().position(|table| table.piece.table.id == info.id).unwrap_or(self.tables.len());
            let rows = match self.nodes.iter().position(|node| node.table == table && node.origin.is_empty()) {
                Some(rows) => rows,
                None => {
                    self.tables.push(LocalTable { piece: TablePiece::new(info), columns: Vec::new() });
                    self.add_node(&[], table, Vec::new(), path)
                }
            };
            self.nodes[node].rows_of_child[usize::from(is_list)] = rows;
        }
        Ok(self.nodes[node].rows_of_child[usize::from(is_list)])
    }

    fn add_node(&mut self, key: &[u8], table: usize, origin: Origin, path: String) -> usize {
        let rules = &self.typer.layout.rules;
        self.nodes.push(Node {
            key: key.into(),
            table,
            origin,
            members: Default::default(),
            first_member: NONE,
            next_member: NONE,
            column: None,
            kept: None,
            rows_of_child: [NONE; 2],
            repeat: NONE,
            visit: 0,
            is_json: rules.is_json(&path),
            leads_to_split: rules.split_on.as_ref().is_some_and(|split| names::is_within(split, &path)),
            path,
        });
        self.nodes.len() - 1
    }
}

/// Keys are short, and comparing their ends in place beats a call to `memcmp`.
#[inline(always)]
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            0..4 => a.iter().zip(b).all(|(a, b)| a == b),
            4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
            8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use super::same_bytes;

    #[test]
    fn keys_differ_by_any_one_byte() {
        for length in 0..20 {
            let key = vec![b'a'; length];
            assert!(same_bytes(&key, &key.clone()) && !same_bytes(&key, &vec![b'a'; length + 1]));
            for at in 0..length {
                let mut other = key.clone();
                other[at] = b'b';
                assert!(!same_bytes(&key, &other), "{length} {at}");
            }
        }
    }
}
