//! What the native module uses of the Python package.

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::cpython::{Flow, Object, call, thread};

pub struct Import {
    module: &'static str,
    name: &'static str,
    found: PyOnceLock<Py<PyAny>>,
}

impl Import {
    #[inline(always)]
    pub fn get<'py>(&self, py: Python<'py>) -> Flow<'py, &Object<'py>> {
        self.found.get(py).map_or_else(|| self.find(py), |found| Ok(found.bind(py)))
    }

    #[cold]
    fn find<'py>(&self, py: Python<'py>) -> Flow<'py, &Object<'py>> {
        thread::adopt(py);
        // Outside the cell's lock, which a greenlet or a forked child could wait on for good.
        let _ = self.found.set(py, py.import(self.module)?.getattr(self.name)?.unbind());
        Ok(self.found.get(py).expect("it has just been set").bind(py))
    }

    pub fn call<'py, const N: usize>(&self, py: Python<'py>, args: [&Object<'py>; N]) -> Flow<'py> {
        call(self.get(py)?, args)
    }
}

macro_rules! imports {
    ($($item:ident = $module:literal $name:literal;)+) => {$(
        pub static $item: Import = Import { module: $module, name: $name, found: PyOnceLock::new() };
    )+
        static ALL: &[&Import] = &[$(&$item),+];
    };
}

static UNLOADED: AtomicBool = AtomicBool::new(false);

/// Leaves the imports to the first [`load`], so that importing the package stays quick.
pub fn load_on_first_use() {
    UNLOADED.store(true, Ordering::Relaxed);
}

/// Imports everything now, since in an outage the process may have no file descriptor to spare.
#[inline]
pub fn load(py: Python<'_>) -> Flow<'_, ()> {
    thread::adopt(py);
    if UNLOADED.load(Ordering::Relaxed) {
        ALL.iter().try_for_each(|import| import.get(py).map(drop))?;
        py.import("datetime")?;
        UNLOADED.store(false, Ordering::Relaxed);
    }
    Ok(())
}

imports! {
    CLASS_METHOD = "builtins" "classmethod";
    STATIC_METHOD = "builtins" "staticmethod";
    MODULES = "sys" "modules";
    GET_ITEM = "operator" "getitem";
    ENUMS = "tripword" "_enums";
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
    CHECK_HOOK = "tripword._guard" "check_hook";
    BLAMES_THE_REQUEST = "tripword._frameworks" "blames_the_request";
    HOW_TO_FOLLOW = "tripword._results" "how_to_follow";
    CALL_AND_AWAIT = "tripword._results" "call_and_await";
    POOL_CALL_AND_AWAIT = "tripword._pool" "call_and_await";
    POOL_FORWARDERS = "tripword._pool" "FORWARDERS";
    POOL_AFTER_TURN = "tripword._pool" "after_turn";
    LISTENING = "tripword._listeners" "Listening";
    REDUCE = "tripword._copies" "reduce";
    UNTYPED = "tripword._copies" "Untyped";
    RUNS_A_LOOP = "tripword._waiting" "runs_a_loop";
    STEP_WITHIN = "tripword._waiting" "step_within";
    LOG = "tripword._events" "log";
    START_RELAY = "tripword._events" "start_relay";
    BLOCK = "tripword._waiting" "block";
    AWAIT_TURN = "tripword._waiting" "await_turn";
    OTHER_TASK = "tripword._waiting" "other_task";
    WITHIN = "tripword._waiting" "within";
}
