//! Rows that arrive typed. A column that already has its table's type passes as it is; any other is
//! spelt out and checked like text.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, make_array, new_null_array},
    buffer::NullBuffer,
    compute::{CastOptions, cast, cast_with_options, max, min},
    datatypes::{DataType as Arrow, Decimal128Type, Field, Fields, Int64Type, Schema, TimeUnit},
    error::ArrowError,
    util::display::{ArrayFormatter, FormatOptions},
};
use headwater_spec::{DataType, Error, Normalization, Result, names};

use crate::{
    Layout, Piece, TablePiece,
    block::{Emit, Typer},
    cell::{Cell, Cells, Kind, Store, trim},
    layout::{FileContext, Origin, Slot, TAG, base_name},
    reader::{Chunk, Decode},
    shred::{DeclaredTypes, Shredder},
    tape::Tape,
    typing::{Evidence, arrow_type, data_type_of},
};

/// The columns of a typed source.
pub struct ArrowColumns {
    file: Arc<FileContext>,
    shape: Shape,
}

enum Shape {
    /// For each top-level field, the slots of its leaves.
    Flat(Vec<Vec<Option<Slot>>>),
    Nested {
        declared: DeclaredTypes,
        fields: usize,
    },
}

/// Makes chunks of the batches of a source that is not a file.
pub struct ArrowReader {
    columns: Arc<ArrowColumns>,
    chunks: usize,
    rows: u64,
}

struct Batches {
    columns: Arc<ArrowColumns>,
    batches: Vec<RecordBatch>,
    first_row: u64,
}

impl ArrowReader {
    /// `columns` have the types that the source declares. A batch's arrays may have others, such as text.
    pub fn new<'a>(
        name: &str,
        columns: impl Iterator<Item = (&'a str, Option<DataType>)>,
        layout: &Layout,
    ) -> Result<Self> {
        let fields: Fields =
            columns.map(|(name, declared)| Field::new(name, declared.map_or(Arrow::Null, arrow_type), true)).collect();
        let columns = ArrowColumns::bind(&Schema::new(fields), layout.file_context(0, name, None), layout)?;
        Ok(Self { columns: Arc::new(columns), chunks: 0, rows: 0 })
    }

    pub fn chunk(&mut self, batches: Vec<RecordBatch>) -> Chunk {
        let first_row = self.rows + 1;
        self.rows += batches.iter().map(|batch| batch.num_rows() as u64).sum::<u64>();
        self.chunks += 1;
        let decoder = Box::new(Batches { columns: self.columns.clone(), batches, first_row });
        Chunk { decoder, index: self.chunks - 1, name: self.columns.file.name.clone() }
    }
}

impl Decode for Batches {
    fn decode(self: Box<Self>, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        let (needed, mut row) = (self.columns.needed_fields(), self.first_row);
        for batch in self.batches {
            self.columns.decode(&batch.project(&needed).map_err(failed)?, row, chunk, layout, emit)?;
            row += batch.num_rows() as u64;
        }
        Ok(())
    }
}

fn failed(cause: ArrowError) -> Error {
    Error::data(format!("a value cannot be read: {cause}"))
}

fn item_type(data_type: &Arrow) -> Option<&Arrow> {
    match data_type {
        Arrow::List(item) | Arrow::LargeList(item) | Arrow::FixedSizeList(item, _) | Arrow::Map(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// Every leaf under `fields`, with the keys that lead to it and whether a list lies on the way.
fn leaves<'a>(fields: &'a Fields, parent: &[String], in_list: bool, found: &mut Vec<(Origin, &'a Arrow, bool)>) {
    for (position, field) in fields.iter().enumerate() {
        let repeats = fields[..position].iter().filter(|earlier| earlier.name() == field.name()).count();
        let key = if repeats == 0 { field.name().clone() } else { format!("{}{TAG}{}", field.name(), repeats + 1) };
        let origin = [parent, &[key]].concat();
        let innermost = std::iter::successors(Some(field.data_type()), |outer| item_type(outer)).last();
        let in_list = in_list || item_type(field.data_type()).is_some();
        match innermost {
            Some(Arrow::Struct(inner)) => leaves(inner, &origin, in_list, found),
            leaf => found.extend(leaf.map(|leaf| (origin, leaf, in_list))),
        }
    }
}

impl ArrowColumns {
    pub fn bind(schema: &Schema, file: Arc<FileContext>, layout: &Layout) -> Result<Self> {
        let mut all = Vec::new();
        leaves(schema.fields(), &[], false, &mut all);
        let declared = |leaf: &Arrow| (*leaf != Arrow::Null).then(|| data_type_of(leaf));
        let objects_are_tables = layout.rules.settings.normalization == Normalization::ListsObjects;
        if layout.rules.has_json_cells()
            || all.iter().any(|(origin, _, in_list)| *in_list || (objects_are_tables && origin.len() > 1))
        {
            let paths = all
                .iter()
                .filter_map(|(origin, leaf, _)| Some((names::reference(&base_name(origin)), declared(leaf)?)));
            let declared = paths.filter(|(path, _)| !layout.rules.is_json(path)).collect();
            return Ok(Self { file, shape: Shape::Nested { declared, fields: schema.fields().len() } });
        }
        for (origin, ..) in &all {
            (1..origin.len()).for_each(|depth| layout.saw_branch(&names::reference(&base_name(&origin[..depth]))));
        }
        let origins: Vec<_> =
            all.iter().enumerate().map(|(position, (origin, ..))| (origin.clone(), (0, position))).collect();
        let mut slots = layout.bind(&layout.root(), &file, &origins, |position| declared(all[position].1))?.into_iter();
        let of_field = |field: &[(Origin, &Arrow, bool)]| slots.by_ref().take(field.len()).collect();
        Ok(Self { file, shape: Shape::Flat(all.chunk_by(|a, b| a.0[0] == b.0[0]).map(of_field).collect()) })
    }

    /// The positions of the top-level fields that [`ArrowColumns::decode`] must be given.
    pub fn needed_fields(&self) -> Vec<usize> {
        match &self.shape {
            Shape::Flat(fields) => {
                (0..fields.len()).filter(|&field| fields[field].iter().any(Option::is_some)).collect()
            }
            Shape::Nested { fields, .. } => (0..*fields).collect(),
        }
    }

    /// Types `batch`, whose first row has the number `first_row`.
    pub fn decode(&self, batch: &RecordBatch, first_row: u64, chunk: usize, layout: &Layout, emit: Emit) -> Result<()> {
        let typer = Typer { layout, file: &self.file };
        let rows = batch.num_rows();
        match &self.shape {
            Shape::Flat(fields) => {
                let tables = vec![TablePiece { rows, ..TablePiece::new(layout.root()) }];
                let mut piece = Piece { tables, lines: (first_row..).take(rows).collect(), ..Piece::default() };
                let mut arrays = Vec::new();
                batch.columns().iter().try_for_each(|column| flatten(column, None, &mut arrays)).map_err(failed)?;
                let slots = fields.iter().filter(|slots| slots.iter().any(Option::is_some)).flatten();
                for (slot, array) in slots.zip(arrays) {
                    slot.as_ref().map_or(Ok(()), |slot| add_array(typer, &mut piece, slot, &array))?;
                }
                emit(piece)
            }
            Shape::Nested { declared, .. } => {
                let mut shredder = Shredder::new(typer, declared, chunk, Tape::default());
                let record: ArrayRef = Arc::new(arrow::array::StructArray::from(batch.clone()));
                let record = Nested::new(&record, &mut shredder.tape.store).map_err(failed)?;
                for row in 0..rows {
                    shredder.tape.tokens.clear();
                    record.write(Cell::NULL, row, &mut shredder.tape);
                    shredder.record(0, first_row + row as u64)?;
                }
                shredder.flush(emit)
            }
        }
    }
}

fn flatten(array: &ArrayRef, outer_nulls: Option<&NullBuffer>, leaves: &mut Vec<ArrayRef>) -> Result<(), ArrowError> {
    let nulls = NullBuffer::union(outer_nulls, array.nulls());
    match array.as_struct_opt() {
        Some(object) => return object.columns().iter().try_for_each(|field| flatten(field, nulls.as_ref(), leaves)),
        None if outer_nulls.is_none() || *array.data_type() == Arrow::Null => leaves.push(array.clone()),
        None => leaves.push(make_array(array.to_data().into_builder().nulls(nulls).build()?)),
    }
    Ok(())
}

fn add_array(typer: Typer, piece: &mut Piece, slot: &Slot, array: &ArrayRef) -> Result<()> {
    let reading = typer.layout.reading(slot);
    let no_values = reading
        .data_type
        .filter(|_| *array.data_type() == Arrow::Null)
        .map(|known| new_null_array(&arrow_type(known), array.len()));
    let array = no_values.as_ref().unwrap_or(array);
    let is_same_type = reading.data_type == Some(data_type_of(array.data_type()));
    if let Some(ready) = is_same_type.then(|| as_table_type(array, typer.file)).flatten() {
        typer.layout.report(slot, reading, Evidence::of_values(whole_digits(&ready)));
        piece.tables[0].columns.push((slot.info.clone(), Some(ready)));
        return Ok(());
    }
    let mut store = Store::new(array.as_string_opt::<i32>().map_or(&[], |texts| texts.value_data()));
    let cells = spell(array, &mut store).map_err(|cause| failed(cause).in_column(&slot.info.name))?;
    typer.add_column(piece, slot, Cells { store: &store, cells: &cells, stride: 1, rows: cells.len() })
}

/// The array in the form that tables hold, if that changes no value and there is no text to clean.
fn as_table_type(array: &ArrayRef, file: &FileContext) -> Option<ArrayRef> {
    let target = arrow_type(data_type_of(array.data_type()));
    match array.data_type() {
        Arrow::Utf8 => {
            let is_clean = |text: Option<&str>| text.is_none_or(|text| trim(text.as_bytes()).len() == text.len());
            return (!file.conventions.has_null_values()
                && (!file.conventions.trims || array.as_string::<i32>().iter().all(is_clean)))
            .then(|| array.clone());
        }
        Arrow::Timestamp(TimeUnit::Nanosecond, _) => {
            let nanos = cast(array, &Arrow::Int64).ok()?;
            nanos.as_primitive::<Int64Type>().iter().flatten().all(|nanos| nanos % 1000 == 0).then_some(())?;
        }
        _ if target == Arrow::Utf8 => return None,
        _ => {}
    }
    cast_with_options(array, &target, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

fn whole_digits(array: &ArrayRef) -> u8 {
    let (extremes, scale) = match array.data_type() {
        Arrow::Int64 => ([min, max].map(|pick| pick(array.as_primitive::<Int64Type>()).map(i128::from)), 0),
        Arrow::Decimal128(_, scale) => {
            ([min, max].map(|pick| pick(array.as_primitive::<Decimal128Type>())), *scale as u32)
        }
        _ => return 0,
    };
    let digits = extremes.into_iter().flatten().filter_map(|value| value.unsigned_abs().checked_ilog10()).max();
    digits.map_or(0, |log| (log + 1).saturating_sub(scale) as u8)
}

/// A cell for each value of a leaf.
fn spell(array: &ArrayRef, store: &mut Store) -> Result<Vec<Cell>, ArrowError> {
    let data_type = data_type_of(array.data_type());
    if data_type == DataType::Binary {
        let bytes = cast(array, &Arrow::Binary)?;
        return Ok(bytes
            .as_binary::<i32>()
            .iter()
            .map(|value| value.map_or(Cell::NULL, |value| store.put(Kind::Text, value)))
            .collect());
    }
    if let Some(texts) = array.as_string_opt::<i32>() {
        return Ok(texts
            .iter()
            .map(|text| text.map_or(Cell::NULL, |text| store.put(Kind::Text, text.as_bytes())))
            .collect());
    }
    let kind = if data_type == DataType::String { Kind::Text } else { Kind::Literal };
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
    let nulls = array.logical_nulls();
    let mut text = String::new();
    let cell = |row| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(Cell::NULL);
        }
        text.clear();
        formatter.value(row).write(&mut text)?;
        Ok(store.put(kind, text.as_bytes()))
    };
    (0..array.len()).map(cell).collect()
}

/// A nested array, with its leaves spelt out.
struct Nested {
    nulls: Option<NullBuffer>,
    content: Content,
}

enum Content {
    Leaf(Vec<Cell>),
    Object(Vec<(Cell, Nested)>),
    List(Vec<i32>, Box<Nested>),
}

impl Nested {
    fn new(array: &ArrayRef, store: &mut Store) -> Result<Self, ArrowError> {
        let content =
            if let Some(object) = array.as_struct_opt() {
                let field = |(name, array): (&str, &ArrayRef)| {
                    Ok((store.put(Kind::Text, name.as_bytes()), Self::new(array, store)?))
                };
                Content::Object(object.column_names().into_iter().zip(object.columns()).map(field).collect::<Result<
                    _,
                    ArrowError,
                >>(
                )?)
            } else if let Some(map) = array.as_map_opt() {
                let entries: ArrayRef = Arc::new(map.entries().clone());
                Content::List(map.value_offsets().to_vec(), Box::new(Self::new(&entries, store)?))
            } else if let Some(item) = item_type(array.data_type()) {
                let list = cast(array, &Arrow::new_list(item.clone(), true))?;
                let list = list.as_list::<i32>();
                Content::List(list.value_offsets().to_vec(), Box::new(Self::new(list.values(), store)?))
            } else {
                Content::Leaf(spell(array, store)?)
            };
        Ok(Self { nulls: array.nulls().cloned(), content })
    }

    fn write(&self, key: Cell, row: usize, tape: &mut Tape) {
        match &self.content {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => tape.scalar(key, Cell::NULL),
            Content::Leaf(cells) => tape.scalar(key, cells[row]),
            Content::Object(fields) => {
                let token = tape.open(key);
                fields.iter().for_each(|(name, field)| field.write(*name, row, tape));
                tape.close(token, Kind::Object, fields.len());
            }
            Content::List(offsets, items) => {
                let token = tape.open(key);
                let rows = offsets[row] as usize..offsets[row + 1] as usize;
                rows.clone().for_each(|item| items.write(Cell::NULL, item, tape));
                tape.close(token, Kind::List, rows.len());
            }
        }
    }
}
