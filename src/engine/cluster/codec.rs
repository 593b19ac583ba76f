//! Turns our plan nodes and functions into the messages of `proto/fragment.proto`, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_query::exec::{Scan, SinkInput, UnorderedExec, Writing};
use boathouse_query::plan::recipes;
use boathouse_table::{Operation, TableRef};
use datafusion::common::Result as PlanResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::ScalarUDF;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use parking_lot::Mutex;
use prost::Message;

use super::lossy::would_change;
use super::proto;
use super::proto::node::Kind;
use super::scans::{decode_scan, encode_scan};
use super::write::{Step, WriteStepExec};

/// A table of a catalog that the workers have too.
#[derive(Clone, Debug)]
pub struct SharedTable {
    pub catalog: String,
    pub table: TableRef,
}

#[derive(Debug)]
pub(super) struct Codec {
    tables: Vec<SharedTable>,
    /// Of the table that the statement writes.
    write_state: Vec<u8>,
    /// The functions met so far, each with its recipe if it needs one.
    functions: Mutex<BTreeMap<String, Option<String>>>,
}

impl Codec {
    pub fn new(tables: Vec<SharedTable>, write_state: Vec<u8>) -> Self {
        Self { tables, write_state, functions: Mutex::default() }
    }

    /// What a worker needs for the fragments of `plan`. It fails if any part of the plan cannot travel.
    pub fn statement_of(&self, plan: Arc<dyn ExecutionPlan>, context: &TaskContext) -> Result<proto::Statement> {
        if would_change(&plan)? {
            return Err(Error::unsupported(
                "workers would lose a LIMIT, or a function's FILTER, IGNORE NULLS or direction",
            ));
        }
        // Decoding too, since it has a limit on depth that encoding has not.
        PhysicalPlanNode::try_decode(&PhysicalPlanNode::try_from_physical_plan(plan, self)?.encode_to_vec())?;
        let mut functions = BTreeMap::new();
        for (name, recipe) in std::mem::take(&mut *self.functions.lock()) {
            match recipe {
                Some(recipe) => drop(functions.insert(name, recipe)),
                None if context.scalar_functions().contains_key(&name) => {}
                None => return Err(Error::unsupported(format!("workers lack the function {name}"))),
            }
        }
        let table = |SharedTable { catalog, table }: &SharedTable| {
            Ok(proto::Table {
                catalog: catalog.clone(),
                database: table.name().database.clone(),
                name: table.name().table.clone(),
                location: table.location().into(),
                state: table.export()?,
            })
        };
        let time_zone = context.session_config().options().execution.time_zone.clone().unwrap_or_default();
        Ok(proto::Statement {
            time_zone,
            tables: self.tables.iter().map(table).collect::<Result<_>>()?,
            functions,
            batch_rows: context.session_config().batch_size() as u32,
            is_low_memory: !context.session_config().options().optimizer.prefer_hash_join,
        })
    }

    fn encode(&self, node: &Arc<dyn ExecutionPlan>) -> Result<proto::Node> {
        if node.is::<UnorderedExec>() {
            return Ok(proto::Node { table: 0, kind: Some(Kind::Unordered(proto::Unordered {})) });
        }
        let (table, kind) = if let Some(scan) = Scan::of(node) {
            (scan.table(), Kind::Scan(encode_scan(scan, self)?))
        } else if let Some(WriteStepExec { writing, step, .. }) = node.downcast_ref() {
            let write = encode_write(writing, &self.write_state);
            let kind = match *step {
                Step::Tag { groups } => Kind::Tag(proto::Tag { write: Some(write), groups }),
                Step::Write => Kind::Write(write),
            };
            (&writing.table, kind)
        } else {
            return Err(Error::unsupported(format!("{} runs in one process only", node.name())));
        };
        let index = self.tables.iter().position(|shared| Arc::ptr_eq(&shared.table, table));
        let index = index.ok_or_else(|| Error::unsupported(format!("workers cannot see table {}", table.name())))?;
        Ok(proto::Node { table: index as u32, kind: Some(kind) })
    }

    fn decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let malformed = || Error::internal("a plan fragment is malformed");
        let node = proto::Node::decode(bytes).map_err(|_| malformed())?;
        if let (Some(Kind::Unordered(_)), [input]) = (&node.kind, inputs) {
            return Ok(UnorderedExec::over(input.clone()));
        }
        let table = &self.tables.get(node.table as usize).ok_or_else(malformed)?.table;
        let (write, step, input) = match (node.kind, inputs) {
            (Some(Kind::Scan(scan)), []) => return decode_scan(table, scan, context),
            (Some(Kind::Tag(proto::Tag { write: Some(write), groups })), [input]) => {
                (write, Step::Tag { groups }, input)
            }
            (Some(Kind::Write(write)), [input]) => (write, Step::Write, input),
            _ => return Err(malformed()),
        };
        table.import_write_state(&write.table_state)?;
        Ok(WriteStepExec::over(input.clone(), decode_write(table, write), step))
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<()> {
        out.extend(self.encode(&node)?.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self.decode(bytes, inputs, context)?)
    }

    /// Only records the function, since `datafusion-distributed` sends a function by its name alone.
    fn try_encode_udf(&self, function: &ScalarUDF, _: &mut Vec<u8>) -> PlanResult<()> {
        let recipe = recipes::recipe_of(function)?;
        match self.functions.lock().insert(function.name().into(), recipe.clone()) {
            Some(other) if other != recipe => {
                Err(Error::unsupported(format!("two functions are called {}", function.name())).into())
            }
            _ => Ok(()),
        }
    }
}

fn encode_write(writing: &Writing, table_state: &[u8]) -> proto::Write {
    let operation = match writing.operation {
        Operation::Append => proto::Operation::Append,
        Operation::Overwrite => proto::Operation::Overwrite,
        Operation::Update => proto::Operation::Update,
        Operation::Delete => proto::Operation::Delete,
        Operation::Merge => proto::Operation::Merge,
        Operation::Compact => proto::Operation::Compact,
    };
    let input = match writing.shape {
        SinkInput::Rows => proto::Input::Rows,
        SinkInput::Changes { values: true } => proto::Input::Changes,
        SinkInput::Changes { values: false } => proto::Input::ChangesWithoutValues,
    };
    proto::Write {
        operation: operation.into(),
        input: input.into(),
        is_tagged: writing.is_tagged,
        table_state: table_state.into(),
    }
}

fn decode_write(table: &TableRef, write: proto::Write) -> Writing {
    let operation = match write.operation() {
        proto::Operation::Append => Operation::Append,
        proto::Operation::Overwrite => Operation::Overwrite,
        proto::Operation::Update => Operation::Update,
        proto::Operation::Delete => Operation::Delete,
        proto::Operation::Merge => Operation::Merge,
        proto::Operation::Compact => Operation::Compact,
    };
    let shape = match write.input() {
        proto::Input::Rows => SinkInput::Rows,
        proto::Input::Changes => SinkInput::Changes { values: true },
        proto::Input::ChangesWithoutValues => SinkInput::Changes { values: false },
    };
    Writing { is_tagged: write.is_tagged, ..Writing::new(table, operation, shape) }
}
