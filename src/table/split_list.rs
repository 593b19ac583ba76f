//! The splits that a statement reads or removes, in little memory however many they are.

use std::ops::Range;
use std::sync::Arc;

use boathouse_base::cpu;
use boathouse_base::error::{Error, Result};
use bytes::Bytes;
use futures::{StreamExt, stream};

use crate::{Split, SplitStream, TableRef};

/// Splits stay as they are up to this much memory. Later ones are packed, to a few dozen bytes each.
const MAX_PLAIN_BYTES: usize = 32 << 20;
const SPLITS_PER_BLOCK: usize = 1024;
const ZSTD_LEVEL: i32 = 1;

/// The `table` that its methods take is the one that planned the splits.
#[derive(Clone, Default)]
pub struct SplitList {
    blocks: Vec<Block>,
    plain_bytes: usize,
    file_count: u64,
}

#[derive(Clone)]
struct Block {
    indexes: Range<usize>,
    splits: Splits,
}

#[derive(Clone)]
enum Splits {
    Plain(Arc<[Split]>),
    Packed(Bytes),
}

/// Splits as they travel to a worker. They describe themselves, so it reads no manifest.
pub struct PackedSplits {
    /// Their places in the list.
    pub indexes: Range<usize>,
    pub bytes: Bytes,
}

impl SplitList {
    pub fn len(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.indexes.end)
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn file_count(&self) -> u64 {
        self.file_count
    }

    pub async fn extend(&mut self, table: &TableRef, splits: Vec<Split>) -> Result<()> {
        for block in splits.chunks(SPLITS_PER_BLOCK) {
            let files = || block.iter().flat_map(Split::files);
            self.file_count += files().count() as u64;
            self.plain_bytes += files().map(|file| file.memory_bytes(table.definition())).sum::<usize>();
            let (indexes, block) = (self.len()..self.len() + block.len(), Arc::<[Split]>::from(block));
            let splits = if self.plain_bytes <= MAX_PLAIN_BYTES {
                Splits::Plain(block)
            } else {
                let table = table.clone();
                Splits::Packed(cpu::run(move || pack(&table, &block)).await?)
            };
            self.blocks.push(Block { indexes, splits });
        }
        Ok(())
    }

    pub fn append(&mut self, other: Self) {
        let offset = self.len();
        let moved = |Block { indexes, splits }| Block { indexes: indexes.start + offset..indexes.end + offset, splits };
        self.blocks.extend(other.blocks.into_iter().map(moved));
        self.plain_bytes += other.plain_bytes;
        self.file_count += other.file_count;
    }

    pub fn read_all(&self, table: &TableRef) -> SplitStream {
        self.read(table, 0..self.len())
    }

    /// A split that was packed has lost its statistics, except for its counts of NaNs.
    pub fn read(&self, table: &TableRef, wanted: Range<usize>) -> SplitStream {
        let (table, parts): (_, Vec<_>) = (table.clone(), self.parts(wanted).collect());
        let read = move |(block, part): (Block, Range<usize>)| {
            let table = table.clone();
            async move {
                let splits = match block.splits {
                    Splits::Plain(splits) => splits,
                    Splits::Packed(bytes) => {
                        let encoded = cpu::run(move || Ok(zstd::decode_all(&bytes[..])?)).await?;
                        table.decode_splits(encoded).await?.into()
                    }
                };
                splits.get(part).map(<[Split]>::to_vec).ok_or_else(|| Error::internal("a block of splits is too short"))
            }
        };
        stream::iter(parts).then(read).boxed()
    }

    /// What a worker needs to read the `wanted` splits. It blocks.
    pub fn export(&self, table: &TableRef, wanted: Range<usize>) -> Result<Vec<PackedSplits>> {
        let export = |(Block { indexes, splits }, part): (Block, Range<usize>)| {
            Ok(match splits {
                Splits::Packed(bytes) => PackedSplits { indexes, bytes },
                Splits::Plain(splits) => PackedSplits {
                    indexes: indexes.start + part.start..indexes.start + part.end,
                    bytes: pack(table, &splits[part])?,
                },
            })
        };
        self.parts(wanted).map(export).collect()
    }

    /// A list that has only the exported splits, at their old indexes.
    pub fn import(blocks: impl IntoIterator<Item = PackedSplits>) -> Self {
        let block = |PackedSplits { indexes, bytes }| Block { indexes, splits: Splits::Packed(bytes) };
        Self { blocks: blocks.into_iter().map(block).collect(), ..Self::default() }
    }

    /// Each block with some of the `wanted` splits, and where they are in it.
    fn parts(&self, wanted: Range<usize>) -> impl Iterator<Item = (Block, Range<usize>)> {
        self.blocks.iter().filter_map(move |block| {
            let Range { start, end } = block.indexes;
            let shared = wanted.start.max(start)..wanted.end.min(end);
            (!shared.is_empty()).then(|| (block.clone(), shared.start - start..shared.end - start))
        })
    }
}

fn pack(table: &TableRef, splits: &[Split]) -> Result<Bytes> {
    // The compressor allocates for the worst case, so a copy takes less memory.
    Ok(Bytes::copy_from_slice(&zstd::bulk::compress(&table.encode_splits(splits)?, ZSTD_LEVEL)?))
}
