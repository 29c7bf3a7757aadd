//! Shows that the suite's random programs notice each kind of wait that the planner forgets.

#[path = "../../tests/suite/model/batch.rs"]
mod batch;
#[path = "../../tests/suite/model/program.rs"]
mod program;
#[path = "../../tests/suite/model/step.rs"]
mod step;

use crate::plan::mutation::WaitKind;

#[test]
fn the_random_programs_fail_without_any_one_kind_of_wait() {
    for kind in WaitKind::ALL {
        let forget =
            |rt: &super::Runtime| rt.engine.with_planner(|it| it.forget_waits(kind)).unwrap();
        // The suite's own first batches.
        let failure = (0..24).find_map(|seed| batch::check(seed, 40, None, forget).err());
        let failure = format!("{:#}", failure.unwrap_or_else(|| panic!("{kind:?} was not missed")));
        let symptoms = ["the model has", "no fence orders", "an addition was lost"];
        assert!(symptoms.iter().any(|it| failure.contains(it)), "{kind:?}: {failure}");
    }
}
