//! The C header is what the sources give.

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};

tests![the_header_is_current];

fn the_header_is_current() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let header = root.join("include/multigpu.h");
    crate::support::require(root.join("src/capi").exists(), "needs the sources")?;
    let config = cbindgen::Config::from_file(root.join("include/cbindgen.toml"))
        .map_err(|it| anyhow!(it))?;
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/capi/mod.rs"))
        .generate()?
        .write(&mut generated);
    if env::var_os("MULTIGPU_RECORD").is_some() {
        fs::write(&header, &generated)?;
    }
    ensure!(
        fs::read(header)? == generated,
        "set MULTIGPU_RECORD to write include/multigpu.h again"
    );
    Ok(())
}
