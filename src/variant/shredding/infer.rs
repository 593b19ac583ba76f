//! Chooses how to shred a column from a sample of its rows, and keeps an earlier choice unless they have clearly drifted.

use std::cmp::Reverse;

use arrow::array::ArrayRef;
use boathouse_base::error::Result;
use boathouse_base::schema::Type;
use foldhash::{HashMap, HashSet};

use super::Shredding;
use crate::column::Variants;
use crate::metadata::Metadata;
use crate::value::Value;

/// A path changes an earlier layout only if it is in this share of the sampled rows, and in this many.
const DRIFT_SHARE: f64 = 0.05;
const MIN_DRIFT_ROWS: usize = 32;

/// A column inside arrays costs a reader work for every element, so one element in this many must have the field.
const MAX_ELEMENTS_PER_VALUE: usize = 10;

/// Where keys are data, as in a map by user, the number of paths has no other limit.
const MAX_SEEN_PATHS: usize = 1 << 16;
const MAX_SEEN_ELEMENTS: usize = 32;
const MAX_KEY_BYTES: usize = 128;
/// The most digits that an INT64 column holds.
const DECIMAL_DIGITS: u8 = 18;

#[derive(Clone, Copy, Debug)]
pub struct InferenceLimits {
    pub sample_rows: usize,
    /// Replaces `sample_rows` once there is an earlier layout.
    pub later_sample_rows: Option<usize>,
    /// At all depths together.
    pub max_fields: usize,
    pub max_depth: usize,
    /// The share of the sampled rows that must have a field, if it is new and if the earlier layout has it.
    pub min_share: f64,
    pub min_retained_share: f64,
}

impl Default for InferenceLimits {
    /// An earlier field stays while there is room: the first rows of a sorted file say little about the others.
    fn default() -> Self {
        Self {
            sample_rows: 4096,
            later_sample_rows: None,
            max_fields: 200,
            max_depth: 12,
            min_share: 0.01,
            min_retained_share: 0.0,
        }
    }
}

/// The layout for VARIANT `arrays`, of which it samples rows evenly. It is never [`Shredding::Whole`].
pub fn infer_shredding(arrays: &[ArrayRef], earlier: Option<&Shredding>, limits: InferenceLimits) -> Result<Shredding> {
    let arrays = arrays.iter().map(|array| Variants::new(array)).collect::<Result<Vec<_>>>()?;
    let rows = || {
        arrays.iter().flat_map(|array| (0..array.len()).filter_map(move |row| Some((array, row, array.value(row)?))))
    };
    let (row_count, mut root, mut room) = (rows().count(), PathStats::default(), MAX_SEEN_PATHS);
    let sample_rows = earlier.and(limits.later_sample_rows).unwrap_or(limits.sample_rows);
    let sample_count = row_count.min(sample_rows);
    // Where shapes alternate, a fixed stride could see only one of them.
    let mut wanted = (0..sample_count)
        .map(|nth| {
            let (start, end) = (nth * row_count / sample_count, (nth + 1) * row_count / sample_count);
            start + (nth.wrapping_mul(0x9E37_79B9) >> 16) % (end - start)
        })
        .peekable();
    for (number, (array, row, value)) in rows().enumerate() {
        if wanted.next_if_eq(&number).is_some() {
            root.add(&array.metadata(row)?, value, number + 1, limits.max_depth, &mut room)?;
        }
    }

    let rows_of = |share: f64| (share * sample_count as f64).ceil() as usize;
    let (min_rows, min_retained_rows) = (rows_of(limits.min_share), rows_of(limits.min_retained_share));
    // A key that only one of many rows has is probably data, such as a user's id.
    let min_rows = min_rows.max(if sample_count > 16 { 2 } else { 1 });
    let choose = |admit: &mut dyn FnMut(usize) -> bool| {
        Chooser { min_rows, min_retained_rows, min_values: 0, admit }.layout(
            &root,
            earlier,
            usize::MAX,
            limits.max_depth,
        )
    };
    let mut weights = Vec::new();
    let mut layout = choose(&mut |weight| {
        weights.push(weight);
        true
    });
    if weights.len() > limits.max_fields {
        weights.sort_unstable_by_key(|&weight| Reverse(weight));
        let least = weights[limits.max_fields];
        let mut ties = weights[..limits.max_fields].iter().filter(|&&weight| weight == least).count();
        layout = choose(&mut |weight| {
            weight > least || (weight == least && ties.checked_sub(1).map(|left| ties = left).is_some())
        });
    }
    let drift_rows = rows_of(DRIFT_SHARE).max(MIN_DRIFT_ROWS.min(sample_rows));
    Ok(match earlier {
        Some(earlier)
            if is_within(earlier, &root, &limits, min_retained_rows) && !root.gains(&layout, earlier, drift_rows) =>
        {
            earlier.clone()
        }
        // An empty typed column tells compaction that the rows were looked at, so that it copies them.
        _ if layout == Shredding::Whole => Shredding::Scalar(Type::String),
        _ => layout,
    })
}

/// Whether the limits, which may have changed, allow an earlier layout.
fn is_within(layout: &Shredding, root: &PathStats<'_>, limits: &InferenceLimits, min_retained_rows: usize) -> bool {
    let (mut unvisited, mut field_count) = (vec![(layout, Some(root), 0)], 0);
    while let Some((layout, seen, depth)) = unvisited.pop() {
        if depth > limits.max_depth || seen.map_or(0, |seen| seen.rows) < min_retained_rows {
            return false;
        }
        field_count += layout.fields().len();
        let seen_field = |name: &str| seen?.fields.get(name.as_bytes());
        unvisited.extend(layout.fields().iter().map(|(name, field)| (field, seen_field(name), depth + 1)));
        unvisited.extend(
            layout.element().map(|element| (element, seen.and_then(|seen| seen.elements.as_deref()), depth + 1)),
        );
    }
    field_count <= limits.max_fields
}

#[derive(Clone, PartialEq)]
enum Kind {
    Scalar(Type),
    Array,
    Object,
}

impl Kind {
    fn of(layout: &Shredding) -> Option<Self> {
        match layout {
            Shredding::Whole => None,
            Shredding::Scalar(data_type) => Some(Self::Scalar(data_type.clone())),
            Shredding::Array(_) => Some(Self::Array),
            Shredding::Object(_) => Some(Self::Object),
        }
    }
}

/// What the sample has at one path.
#[derive(Default)]
struct PathStats<'a> {
    /// How many rows have it, and the last of them.
    rows: usize,
    last_row: usize,
    /// Inside arrays a row can have many.
    values: usize,
    kinds: Vec<(Kind, usize)>,
    fields: HashMap<&'a [u8], PathStats<'a>>,
    elements: Option<Box<PathStats<'a>>>,
}

impl<'a> PathStats<'a> {
    fn add(
        &mut self,
        metadata: &Metadata<'a>,
        value: &'a [u8],
        row: usize,
        depth_left: usize,
        room: &mut usize,
    ) -> Result<()> {
        self.rows += usize::from(std::mem::replace(&mut self.last_row, row) != row);
        self.values += 1;
        // Only the types of JSON are inferred. Some readers of shredded files know no others.
        let kind = match Value::decode(value)? {
            Value::Boolean(_) => Kind::Scalar(Type::Boolean),
            Value::Integer(_) => Kind::Scalar(Type::BigInt),
            Value::Double(_) => Kind::Scalar(Type::Double),
            Value::String(_) => Kind::Scalar(Type::String),
            Value::Decimal { unscaled, scale }
                if scale <= DECIMAL_DIGITS && unscaled.unsigned_abs() < 10_u128.pow(DECIMAL_DIGITS.into()) =>
            {
                Kind::Scalar(Type::Decimal { precision: DECIMAL_DIGITS, scale: scale.cast_signed() })
            }
            Value::Array(array) if depth_left > 0 => {
                for element in array.elements().take(MAX_SEEN_ELEMENTS) {
                    self.elements.get_or_insert_default().add(metadata, element?, row, depth_left - 1, room)?;
                }
                Kind::Array
            }
            Value::Object(object) if depth_left > 0 => {
                for entry in object.entries() {
                    let (id, value) = entry?;
                    let name = metadata.name(id)?;
                    if let Some(field) = self.fields.get_mut(name) {
                        field.add(metadata, value, row, depth_left - 1, room)?;
                    } else if *room > 0 {
                        *room -= 1;
                        self.fields.entry(name).or_default().add(metadata, value, row, depth_left - 1, room)?;
                    }
                }
                Kind::Object
            }
            _ => return Ok(()),
        };
        match self.kinds.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, count)) => *count += 1,
            None => self.kinds.push((kind, 1)),
        }
        Ok(())
    }

    fn count(&self, kind: &Kind) -> usize {
        self.kinds.iter().find(|(known, _)| known == kind).map_or(0, |(_, count)| *count)
    }

    /// Whether `new` has a column, or a type, for a path of `min_rows` rows that `old` lacks.
    fn gains(&self, new: &Shredding, old: &Shredding, min_rows: usize) -> bool {
        let Some(kind) = Kind::of(new).filter(|kind| self.rows.min(self.count(kind)) >= min_rows) else { return false };
        let field_gains = |(name, new): &(String, Shredding)| match (self.fields.get(name.as_bytes()), old.field(name))
        {
            (Some(seen), Some(old)) => seen.gains(new, old, min_rows),
            (Some(seen), None) => seen.rows >= min_rows,
            (None, _) => false,
        };
        let elements = self.elements.as_deref().zip(new.element().zip(old.element()));
        Some(kind) != Kind::of(old)
            || new.fields().iter().any(field_gains)
            || elements.is_some_and(|(seen, (new, old))| seen.gains(new, old, min_rows))
    }
}

struct Chooser<'a> {
    min_rows: usize,
    min_retained_rows: usize,
    /// How many values a new field needs inside the current array.
    min_values: usize,
    /// Whether there is room for a field of this weight. No field weighs more than its parent.
    admit: &'a mut dyn FnMut(usize) -> bool,
}

impl Chooser<'_> {
    fn layout(
        &mut self,
        seen: &PathStats<'_>,
        earlier: Option<&Shredding>,
        weight: usize,
        depth_left: usize,
    ) -> Shredding {
        // What the earlier layout has counts double, so that a close race does not change it.
        let commonest = seen.kinds.iter().max_by_key(|(_, count)| count);
        let kept =
            earlier.and_then(Kind::of).filter(|kind| 2 * seen.count(kind) >= commonest.map_or(0, |(_, count)| *count));
        match kept.or(commonest.map(|(kind, _)| kind.clone())) {
            Some(Kind::Scalar(data_type)) => Shredding::Scalar(data_type),
            Some(Kind::Array) if depth_left > 0 => {
                let (unseen, earlier) = (PathStats::default(), earlier.and_then(Shredding::element));
                let (elements, outer_min_values) = (seen.elements.as_deref().unwrap_or(&unseen), self.min_values);
                self.min_values = outer_min_values.max(elements.values / MAX_ELEMENTS_PER_VALUE);
                let element = self.layout(elements, earlier, weight, depth_left - 1);
                self.min_values = outer_min_values;
                match element {
                    Shredding::Whole => Shredding::Whole,
                    element => Shredding::Array(element.into()),
                }
            }
            Some(Kind::Object) if depth_left > 0 => self.object(seen, earlier, weight, depth_left - 1),
            _ => Shredding::Whole,
        }
    }

    fn object(
        &mut self,
        seen: &PathStats<'_>,
        earlier: Option<&Shredding>,
        max_weight: usize,
        depth_left: usize,
    ) -> Shredding {
        let (unseen, earlier) = (PathStats::default(), earlier.unwrap_or(&Shredding::Whole));
        let seen_at = |name: &str| seen.fields.get(name.as_bytes()).unwrap_or(&unseen);
        let old = earlier.fields().iter().map(|(name, _)| (name.as_str(), seen_at(name).rows));
        let old = old.filter(|(_, rows)| *rows >= self.min_retained_rows).map(|(name, rows)| (name, 2 * rows + 1));
        let new = seen.fields.iter().filter(|(name, field)| {
            field.rows >= self.min_rows && field.values >= self.min_values && name.len() <= MAX_KEY_BYTES
        });
        let new = new.filter_map(|(name, field)| Some((str::from_utf8(name).ok()?, field.rows)));
        let mut candidates: Vec<_> = old.chain(new).collect();
        candidates.sort_unstable_by_key(|&(name, weight)| (Reverse(weight), name));

        // Some readers fail on a column with no name, and on two whose names differ only in case.
        let mut taken = HashSet::default();
        candidates.retain(|(name, _)| !name.is_empty() && !name.contains('\0') && taken.insert(name.to_lowercase()));
        let mut fields = Vec::new();
        for (name, weight) in candidates {
            let weight = weight.min(max_weight);
            if (self.admit)(weight) {
                fields.push((name.to_owned(), self.layout(seen_at(name), earlier.field(name), weight, depth_left)));
            }
        }
        fields.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        if fields.is_empty() { Shredding::Whole } else { Shredding::Object(fields) }
    }
}
