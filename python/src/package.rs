//! What the native module uses of the Python package. Each is imported when it is first needed.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::cpython::{Flow, Object, call, import};

pub struct Import {
    module: &'static str,
    name: &'static str,
    found: PyOnceLock<Py<PyAny>>,
}

impl Import {
    #[inline]
    pub fn get<'py>(&self, py: Python<'py>) -> Flow<'py, &Object<'py>> {
        if self.found.get(py).is_none() {
            // Outside the cell's lock, which a greenlet or a forked child could wait on for good.
            let found = import(py, self.module, self.name)?;
            let _ = self.found.set(py, found.unbind());
        }
        Ok(self.found.get(py).expect("it has just been set").bind(py))
    }

    pub fn call<'py, const N: usize>(&self, py: Python<'py>, args: [&Object<'py>; N]) -> Flow<'py> {
        call(self.get(py)?, args)
    }
}

macro_rules! imports {
    ($($item:ident = $module:literal $name:literal;)+) => {$(
        pub static $item: Import = Import { module: $module, name: $name, found: PyOnceLock::new() };
    )+};
}

imports! {
    PARTIAL = "functools" "partial";
    METHOD = "types" "MethodType";
    FUNCTION = "types" "FunctionType";
    REJECTED = "tripword._errors" "Rejected";
    CONFIG_ERROR = "tripword._errors" "ConfigError";
    DEFERRAL_EXHAUSTED = "tripword._errors" "DeferralExhausted";
    REGISTRY_FULL = "tripword._errors" "RegistryFull";
    SCOPE_ERROR = "tripword._errors" "ScopeError";
    DECORATE = "tripword._guard" "decorate";
    AS_GENERATOR = "tripword._guard" "as_generator";
    AS_ASYNC_GENERATOR = "tripword._guard" "as_async_generator";
    LOG = "tripword._events" "log";
    START_RELAY = "tripword._events" "start_relay";
    BLOCK = "tripword._waiting" "block";
    AWAIT_TURN = "tripword._waiting" "await_turn";
    CURRENT_TASK = "tripword._waiting" "current_task";
    WITHIN = "tripword._waiting" "within";
}
