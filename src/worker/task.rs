//! What the work of an operation asks of the driver.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Graph, Loan, Operation};
use crate::driver::{self, Context, Function, Stream};
use crate::error::Result;
use crate::panics::drop_safely;
use crate::plan::{Access, Grid, Owner, Work};

/// The application's values that live on a worker's thread.
pub(crate) type Locals = Rc<RefCell<FxHashMap<u64, Box<dyn Any>>>>;

/// What code that runs on a worker's thread is given.
pub(crate) struct Workspace {
    pub device: usize,
    pub locals: Locals,
    pub context: Box<dyn Context>,
    /// Never has work, so waiting for it does not block.
    idle_stream: Option<Stream>,
    pub(super) row_copier: Option<Function>,
}

impl Workspace {
    pub(super) fn new(device: usize, context: Box<dyn Context>) -> Workspace {
        Workspace {
            device,
            locals: Locals::default(),
            context,
            idle_stream: None,
            row_copier: None,
        }
    }

    /// Has the driver print what finished kernels gave to `printf`, as it does at any wait. This
    /// also gives the card's fault, if it has one.
    pub(super) fn flush_output(&mut self) -> Result<()> {
        let stream = self.idle_stream.map_or_else(|| self.context.create_stream(), Ok)?;
        self.context.synchronize(*self.idle_stream.insert(stream))
    }
}

impl Drop for Workspace {
    /// The values go first, as they may need the context.
    fn drop(&mut self) {
        self.locals.take().into_values().for_each(drop_safely);
    }
}

/// A kernel on all devices.
#[derive(Clone)]
pub(crate) struct Routine {
    pub name: &'static str,
    pub functions: Vec<Function>,
    /// Whether it may call `printf`.
    pub prints: bool,
    /// Whether it only copies its first view to its second, its third to its fourth, and so on.
    pub copies_pairs: bool,
    /// Unloads the module when it is dropped.
    pub module: Owner,
}

pub(crate) struct Launch {
    pub routine: Arc<Routine>,
    pub grid: Grid,
    pub arguments: SmallVec<u8, 96>,
    /// Where the address of each access goes in the arguments.
    pub pointers: SmallVec<u32, 4>,
}

type Closure = Box<dyn FnOnce(&mut Workspace, Stream, &[Access]) -> Result<()> + Send>;

pub(crate) enum Task {
    Launch(Launch),
    Closure {
        label: &'static str,
        closure: Option<Closure>,
        /// What its work needs besides its views.
        owner: Option<Owner>,
    },
    Graph(Arc<Graph>),
    Loan(Loan),
    /// The only task of a host lane.
    #[cfg(feature = "mpi")]
    Arrival(super::Arrival),
}

impl Task {
    pub fn closure(
        label: &'static str,
        owner: Option<Owner>,
        closure: impl FnOnce(&mut Workspace, Stream, &[Access]) -> Result<()> + Send + 'static,
    ) -> Task {
        Task::Closure { label, closure: Some(Box::new(closure)), owner }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Task::Launch(launch) => launch.routine.name,
            Task::Closure { label, .. } => label,
            Task::Graph(_) => "replay",
            Task::Loan(_) => "loan",
            #[cfg(feature = "mpi")]
            Task::Arrival(_) => "arrival",
        }
    }

    /// What must outlive its work, besides its views.
    pub(super) fn owner(&self) -> Option<Owner> {
        match self {
            Task::Launch(launch) => Some(launch.routine.module.clone()),
            Task::Closure { owner, .. } => owner.clone(),
            _ => None,
        }
    }
}

/// Puts an operation's work in a stream that has been made to wait for the operation's waits.
pub(crate) fn enqueue(
    workspace: &mut Workspace,
    stream: Stream,
    operation: &mut Operation,
) -> Result<()> {
    let accesses = &*operation.accesses;
    match &mut operation.work {
        Work::Nothing | Work::Report(_) => Ok(()),
        // SAFETY: the planner keeps the memory of an access, and orders conflicting work.
        Work::Zero => unsafe { workspace.context.zero(stream, accesses[0].addresses()) },
        // SAFETY: as above.
        Work::Copy(transfer) if workspace.has_kernel_for(transfer) => unsafe {
            workspace.copy_rows(stream, transfer, accesses)
        },
        // SAFETY: as above. A stream never touches the caller's memory, only a ring's.
        Work::Copy(transfer) => unsafe { workspace.context.copy(stream, transfer) },
        Work::Task(Task::Launch(Launch { routine, grid, arguments, pointers })) => {
            for (&offset, access) in pointers.iter().zip(accesses) {
                arguments[offset as usize..][..8]
                    .copy_from_slice(&access.place.address.to_le_bytes());
            }
            let function = routine.functions[workspace.device];
            let launch = driver::Launch { function, grid: *grid, arguments, accesses };
            // SAFETY: as above, and whoever launched the kernel has vouched for it.
            unsafe { workspace.context.launch(stream, &launch) }
        }
        Work::Task(Task::Closure { closure, .. }) => {
            closure.take().expect("an operation is enqueued once")(workspace, stream, accesses)
        }
        // SAFETY: as for each operation that was captured. This one has the accesses of them all.
        Work::Task(Task::Graph(graph)) => unsafe {
            workspace.context.launch_graph(stream, graph.handle)
        },
        Work::Task(Task::Loan(loan)) => loan.take_back(workspace, stream),
        #[cfg(feature = "mpi")]
        Work::Task(Task::Arrival(_)) => unreachable!("it is planned for a host lane"),
    }
}

/// The name of an operation that may run kernels.
pub(super) fn suspect(operation: &Operation) -> Option<&'static str> {
    if let Work::Task(task) = &operation.work { Some(task.name()) } else { None }
}

pub(super) fn prints(operation: &Operation) -> bool {
    match &operation.work {
        Work::Task(Task::Launch(launch)) => launch.routine.prints,
        Work::Task(Task::Graph(graph)) => graph.prints,
        _ => false,
    }
}
