//! The files that a run writes. All are checked before it starts.

use anyhow::{Result, bail};
use multigpu::nbody::Body;
use multigpu::nbody::file::{Destination, Output};

use super::Arguments;
use super::picture::Picture;
use crate::common::{Common, notice};

#[derive(Default)]
pub struct Files {
    pub out: Option<Output>,
    pub picture: Option<Destination>,
    pub trace: Option<Destination>,
}

impl Files {
    pub fn check(common: &Common, arguments: &Arguments) -> Result<Self> {
        let out = arguments.out.as_ref().map(Output::new).transpose()?;
        let picture = arguments.picture.as_ref().map(Destination::new).transpose()?;
        let trace = common.trace_file()?;

        // Only --out may replace the input: that is how a run is continued.
        let mut taken =
            vec![("the input", arguments.file.as_deref()), ("--out", arguments.out.as_deref())];
        for (option, file) in [("--picture", &picture), ("--trace", &trace)] {
            let Some(file) = file else { continue };
            if let Some((other, _)) =
                taken.iter().find(|(_, path)| path.is_some_and(|path| file.replaces(path)))
            {
                bail!("{}: {option} would replace {other}", file.path().display());
            }
            taken.push((option, Some(file.path())));
        }
        Ok(Self { out, picture, trace })
    }

    pub fn save(&self, bodies: &[Body], step: u64) -> Result<()> {
        let Some(out) = &self.out else { return Ok(()) };
        out.write(bodies)?;
        notice(format_args!("Wrote step {step} to {}", out.destination().path().display()));
        Ok(())
    }

    pub fn draw(&self, bodies: &[Body]) -> Result<()> {
        let Some(file) = &self.picture else { return Ok(()) };
        let picture = Picture::of(bodies);
        file.replace(|output| picture.write_png(output))?;
        notice(format_args!("Drew {} in {}", picture.caption, file.path().display()));
        Ok(())
    }
}
