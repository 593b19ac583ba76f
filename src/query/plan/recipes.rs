//! The functions that planning makes up, as text from which a worker makes them again.

use std::sync::Arc;

use boathouse_base::error::{Error, Result};
use boathouse_variant::subscript_function;
use datafusion::logical_expr::ScalarUDF;
use serde::{Deserialize, Serialize};

use super::assign::{self, Behavior};
use crate::binder::Kernel;

#[derive(Serialize, Deserialize)]
enum Recipe {
    Kernel,
    Subscript,
    Write(Box<Behavior>),
}

/// `None` for a function that SQL calls by name.
pub fn recipe_of(function: &ScalarUDF) -> Result<Option<String>> {
    let recipe = match assign::behavior_of(function) {
        Some(behavior) => Recipe::Write(Box::new(behavior.clone())),
        None if function.inner().downcast_ref::<Kernel>().is_some() => Recipe::Kernel,
        None if *function == *subscript_function() => Recipe::Subscript,
        None => return Ok(None),
    };
    serde_json::to_string(&recipe).map(Some).map_err(Error::unsupported)
}

pub fn make(name: &str, recipe: &str, time_zone: &str) -> Result<Arc<ScalarUDF>> {
    Ok(match serde_json::from_str(recipe).map_err(Error::internal)? {
        Recipe::Kernel => {
            let kernel = Kernel::named(name, time_zone).ok_or_else(|| Error::internal(format!("no kernel {name}")))?;
            Arc::new(kernel.into())
        }
        Recipe::Subscript => subscript_function(),
        Recipe::Write(behavior) => assign::function(name.into(), *behavior),
    })
}
