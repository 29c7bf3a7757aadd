//! Tables of bodies are read as people save them, or refused with the line and the cause.

use std::fs;
use std::io::{self, Write};

use anyhow::Result;
use multigpu::nbody::Body;
use multigpu::nbody::file::{self, Destination, Error, ErrorKind, Output, Place, Table};
use tempfile::tempdir;

tests![
    any_separator_and_any_id_is_read,
    a_header_orders_the_columns,
    the_way_of_saving_changes_nothing,
    titles_and_counts_are_passed_over_and_listed,
    a_count_must_agree_with_the_table,
    a_damaged_row_is_never_dropped_or_misread,
    a_bad_row_is_refused_with_its_cause,
    what_is_ambiguous_is_not_guessed,
    given_columns_overrule_the_file,
    limits_are_enforced,
    lines_are_counted_across_blocks,
    arrays_are_read_in_any_order_and_width,
    a_long_array_is_read_across_blocks_in_either_order,
    output_reads_back_bit_for_bit,
    a_failed_write_leaves_the_old_file_and_nothing_else,
    replacing_keeps_links_and_permissions,
];

const ROWS: [[f64; 7]; 3] = [
    [2.5, -1.0, 0.25, 0.0, 0.5, -0.125, 3.5],
    [1.0, 4.0, -2.0, 1.5, 0.0, 0.75, -1.0],
    [0.0, 8.0, 16.0, -0.5, 2.0, 0.0, 0.0],
];
const PLAIN: &str = "m x y z vx vy vz";
const CSV: &str = "m,x,y,z,vx,vy,vz";

/// [`ROWS`] as text. In `pattern`, `m` to `vz` stand for a row's numbers and `id` for its index.
fn rows(pattern: &str) -> String {
    let line = |(id, values): (usize, &[f64; 7])| {
        let fill = |piece: &str| {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            match PLAIN.split(' ').position(|name| name == word) {
                Some(column) => piece.replace(word, &format!("{:?}", values[column])),
                None if word == "id" => piece.replace(word, &id.to_string()),
                None => piece.into(),
            }
        };
        pattern.split_inclusive(|c: char| !c.is_alphanumeric()).map(fill).collect::<String>() + "\n"
    };
    ROWS.iter().enumerate().map(line).collect()
}

fn with_header(pattern: &str) -> String {
    format!("{pattern}\n{}", rows(pattern))
}

fn read_with(contents: impl AsRef<[u8]>, columns: Option<&str>) -> Result<Table, Error> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("bodies");
    fs::write(&path, contents).unwrap();
    file::read(&path, columns.map(|list| list.parse().unwrap()).as_ref())
}

fn values(table: &Table) -> &[[f64; 7]] {
    bytemuck::cast_slice(&table.bodies)
}

#[track_caller]
fn assert_read(contents: impl AsRef<[u8]>) -> Table {
    let shown = String::from_utf8_lossy(contents.as_ref()).into_owned();
    let table = read_with(contents, None).unwrap_or_else(|error| panic!("{error}\n{shown}"));
    assert_eq!(values(&table), ROWS, "{shown}");
    table
}

#[track_caller]
fn assert_refused(contents: impl AsRef<[u8]>, line: Option<u64>, cause: &str) -> Error {
    let shown: String = String::from_utf8_lossy(contents.as_ref()).chars().take(400).collect();
    let Err(error) = read_with(contents, None) else { panic!("accepted:\n{shown}") };
    assert!(error.reason.contains(cause), "{error}\n{shown}");
    assert_eq!(error.place, line.map(Place::Line), "{error}\n{shown}");
    error
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn any_separator_and_any_id_is_read() -> Result<()> {
    let patterns = [
        PLAIN,
        CSV,
        "  m\tx y z\tvx   vy vz  ",
        "m\t\tx\ty\tz\tvx\tvy\tvz",
        "m, x, y, z, vx, vy, vz,",
        "m;x;y;z;vx;vy;vz",
        r#""m","x","y","z","vx","vy","vz""#,
        "m x y z vx vy vz # a comment, with 1 number",
        "id m x y z vx vy vz",
        "-1 m x y z vx vy vz",
        "m x y z vx vy vz id",
        "Halley's Comet m x y z vx vy vz",
        "m x y z vx vy vz comet",
        "Voyager id\tm\tx\ty\tz\tvx\tvy\tvz",
        "Comet #id,m,x,y,z,vx,vy,vz",
        r#""Hale, ""Bopp"" id", m, x, y, z, vx, vy, vz"#,
        r#""Voyager id" m x y z vx vy vz"#,
    ];
    for pattern in patterns {
        assert_read(rows(pattern));
    }
    let layout = assert_read(rows("id m x y z vx vy vz")).layout;
    assert_eq!(layout.to_string(), "_,m,x,y,z,vx,vy,vz (assumed, as there is no header)");
    Ok(())
}

fn a_header_orders_the_columns() -> Result<()> {
    let cases = [
        ("x,y,z,vx,vy,vz,m,id", "x,y,z,vx,vy,vz,m,id"),
        ("id,name,Mass,pos_x,pos_y,pos_z,VEL_X,VEL_Y,VEL_Z", "id,a b,m,x,y,z,vx,vy,vz"),
        (",x,y,z,v_x,v_y,v_z,mass,x_err", "id,x,y,z,vx,vy,vz,m,id"),
        ("# x y z vx vy vz mass\n# made today", "x y z vx vy vz m"),
        ("# x, y, z, vx, vy, vz, m", "x y z vx vy vz m"),
        ("# columns: id x y z vx vy vz m", "id x y z vx vy vz m"),
        ("# each row is x y z vx vy vz m in our units", "x y z vx vy vz m"),
        ("#x_[pc] y_[pc] z_[pc] vx_[km/s] vy_[km/s] vz_[km/s] Mass_[Msun]", "x y z vx vy vz m"),
        ("x (AU) y (AU) z (AU) vx (AU / d) vy (AU / d) vz (AU / d) m (kg)", "x y z vx vy vz m"),
        ("x_m;y_m;z_m;vx_m_s;vy_m_s;vz_m_s;m_kg", "x;y;z;vx;vy;vz;m"),
        ("# 1:x 2:y 3:z 4:vx 5:vy 6:vz 7:m", "x y z vx vy vz m"),
        ("x,y,z,vx,vy,vz,m\nkm,km,km,km/s,km/s,km/s,[earths]", "x,y,z,vx,vy,vz,m"),
        ("x\tbody name\ty\tz\tvx\tvy\tvz\tm", "x\t\ty\tz\tvx\tvy\tvz\tm"),
        ("name\t\tx\ty\tz\tvx\tvy\tvz\tm", "Io\t\tx\ty\tz\tvx\tvy\tvz\tm"),
        ("m,x,y,z,vx,vy,vz,remark", "m,x,y,z,vx,vy,vz,"),
    ];
    for (header, pattern) in cases {
        assert_read(format!("{header}\n{}", rows(pattern)));
    }
    Ok(())
}

fn the_way_of_saving_changes_nothing() -> Result<()> {
    let clean = with_header(CSV);
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_read(utf16);
    assert_read(format!("\u{feff}{}", rows(CSV)));
    assert_read([b"# G\xf6ttingen\n", clean.as_bytes()].concat());
    assert_read(clean.trim_end());
    assert_read(format!("```csv\n{clean}```"));
    assert_read(clean.replace(',', ";").replacen('.', ",", 9));
    assert_read(clean.replace('\n', "\n,,,,,,\n  \n"));
    assert_read(clean.replace(',', ";").replace('.', ","));
    assert_read(rows(PLAIN).replace('.', ","));
    assert_read(
        rows(PLAIN).replace('-', "−").replace("2.5", "0.25D+01").replace("16.0", "+1.6E+001"),
    );
    assert_read([gzip(&clean.as_bytes()[..30]), gzip(&clean.as_bytes()[30..])].concat());
    for end in ["\n", "\r\n", "\r"] {
        let table = assert_read(format!("\n{clean}").replace('\n', end));
        assert_eq!(table.place(2), Place::Line(5));
    }
    Ok(())
}

fn titles_and_counts_are_passed_over_and_listed() -> Result<()> {
    let tops = ["3", "3 0.0", "3\n3\n0.0", "0\n3\n0.5", "3 bodies", "Run 5", "N = 3", "sep=,"];
    for top in tops {
        let table = assert_read(format!("{top}\n{}", rows(PLAIN)));
        assert_eq!(table.skipped, (1..=top.lines().count() as u64).collect::<Vec<_>>());
    }
    assert_read(format!("Plummer sphere of 3 bodies, seed 42\n{}", rows(PLAIN)));
    assert_read(format!(
        "2027 survey,,,,,,\n,,,,,,\nMass,Position,,,Velocity,,\n{}",
        with_header(CSV)
    ));
    let commented = format!("# note\n{}#1 2 3 4 5 6 7\n# the end\n", rows(PLAIN));
    assert_eq!(assert_read(commented).skipped, [5]);
    Ok(())
}

fn a_count_must_agree_with_the_table() -> Result<()> {
    assert_refused(format!("4 0.0\n{}", rows(PLAIN)), Some(1), "4 is not the count");
    assert_refused(format!("2\n{}", with_header(CSV)), Some(1), "2 is not the count");
    assert_refused(format!("4\n3\n0.0\n{}", rows(PLAIN)), Some(1), "4 is not the count");
    Ok(())
}

/// Damages each cell of each layout in each way. The first row is the one that could pass for a
/// title, and its first cell for a comment.
fn a_damaged_row_is_never_dropped_or_misread() -> Result<()> {
    let tables = [
        (rows(PLAIN), " ", 0..7),
        (rows(CSV), ",", 0..7),
        (rows("id m x y z vx vy vz"), " ", 1..8),
        (rows("m,x,y,z,vx,vy,vz,id"), ",", 0..7),
        (rows("Io,m,x,y,z,vx,vy,vz"), ",", 1..8),
        (rows("Io m x y z vx vy vz"), " ", 1..8),
        (with_header("name;m;x;y;z;vx;vy;vz"), ";", 1..8),
        (with_header("m\tx\ty\tz\tvx\tvy\tvz"), "\t", 0..7),
    ];
    for (clean, separator, numbers) in tables {
        let lines: Vec<_> = clean.lines().collect();
        for row in lines.len() - 3..lines.len() {
            let cells: Vec<_> = lines[row].split(separator).collect();
            let mut damaged = vec![vec!["n/a"; cells.len()].join(separator)];
            for column in numbers.clone() {
                for bad in ["", "n/a", "#N/A", "1.5x", "****", "nan", "-inf", "1e999"] {
                    let mut cells = cells.clone();
                    cells[column] = bad;
                    damaged.push(cells.join(separator));
                }
                if column > numbers.start {
                    damaged.push(cells[..column].join(separator));
                }
            }
            for line in &damaged {
                let mut lines = lines.clone();
                lines[row] = line;
                let text = lines.join("\n");
                let Err(error) = read_with(&text, None) else { panic!("accepted:\n{text}") };
                let named = error.to_string().contains(&format!("line {}", row + 1));
                assert!(named, "{error}\n{text}");
            }
        }
    }
    Ok(())
}

fn a_bad_row_is_refused_with_its_cause() -> Result<()> {
    let cases = [
        ("1,2,3", "has 3 fields, but the header on line 1 has 7"),
        ("1,2,3,4,5,6,7,8", "has 8 fields"),
        ("1,2,,4,5,6,7", "column 3 (y) is empty"),
        ("1,2,3,4,5,6,seven", "`seven` in column 7 (vz) is not a number"),
        ("1,NaN,3,4,5,6,7", "`NaN` in column 2 (x) is not a finite number"),
        ("-1,2,3,4,5,6,7", "the mass is negative"),
        (CSV, "`m` in column 1 (m) is not a number"),
    ];
    for (row, cause) in cases {
        assert_refused(format!("{}{row}\n", with_header(CSV)), Some(5), cause);
    }
    let totals = with_header("name,m,x,y,z,vx,vy,vz") + "Total,3.5,11,14.25,1,2.5,0.625,2.5";
    assert_refused(totals, Some(5), "a row of totals");
    for empty in ["", "# nothing\n", CSV, "3 0.0\n"] {
        assert_refused(empty, None, "holds no bodies");
    }
    assert_refused(b"PK\x03\x04\0\0", None, "neither a text table nor");
    let zipped = gzip(rows(PLAIN).as_bytes());
    assert_refused(&zipped[..zipped.len() - 9], None, "cannot read it");
    Ok(())
}

fn what_is_ambiguous_is_not_guessed() -> Result<()> {
    assert_refused("1,500;0;0;0;0;0;0\n2;1;0;0;0;0;0", Some(1), "group the thousands");
    assert_refused("1.5;0;0;0;0;0;0\n2,250;1;0;0;0;0;0", Some(2), "in `2,250`, the mark");
    assert_refused("1,5;0;0;0;0;0;0\n2.250;1;0;0;0;0;0", Some(2), "in `2.250`, the mark");
    let settled = read_with("1,500;0,125;0;0;0;0;0", None).unwrap();
    assert_eq!(settled.bodies[0].mass, 1.5);
    assert_refused(format!("0,1,2,3,4,5,6\n{}", rows(CSV)), Some(1), "numbers of the columns");
    let layouts = [
        (rows("x y z vx vy vz"), Some(1), "6 columns of numbers"),
        (rows("id id m x y z vx vy vz"), Some(1), "9 columns of numbers"),
        (rows("m x y z vx vy vz m"), None, "neither the first nor the last"),
        (rows("id m x y z vx vy 0"), None, "both the first and the last"),
        (rows("x y z vx vy vz m"), Some(1), "the mass is negative (-1.0), if the columns are"),
        (with_header("m,x,y,z,vx,vy,vz,x"), Some(1), "columns 2 and 8 both name x"),
        (format!("# x y z u v w m\n{}", rows(PLAIN)), Some(1), "no column is named vx, vy, vz"),
        (format!("a,b,c,d,e,f,g\n{}", rows(CSV)), Some(1), "no column is named m, x"),
    ];
    for (text, line, cause) in layouts {
        assert_eq!(assert_refused(text, line, cause).kind, ErrorKind::Layout);
    }
    let kilograms =
        read_with("1.989e30 0 0 0 0 0 0 1\n5.97e24 1.5e11 0 0 0 3e4 0 2", None).unwrap();
    assert_eq!(kilograms.bodies[1].mass, 5.97e24);
    Ok(())
}

fn given_columns_overrule_the_file() -> Result<()> {
    let pattern = "vz,id,x,y,z,vx,vy,m";
    for top in ["", "a,b,c,d,e,f,g,h\n", "id,m,x,y,z,vx,vy,vz\n"] {
        let table = read_with(format!("{top}{}", rows(pattern)), Some(pattern)).unwrap();
        assert_eq!(values(&table), ROWS);
    }
    let error = read_with(rows(pattern), Some(CSV)).unwrap_err();
    assert!(error.reason.ends_with("has 8 fields, but 7 columns are given"), "{error}");
    Ok(())
}

fn limits_are_enforced() -> Result<()> {
    let long = rows(PLAIN) + &"1 ".repeat(file::MAX_LINE_BYTES);
    assert_refused(long, Some(4), "longer than the limit of 64 KiB");
    let shape = format!("({}, 7)", multigpu::nbody::MAX_BODIES + 1);
    assert_refused(npy("'<f4'", false, &shape, []), None, "more than the limit");
    assert_refused(npy("'<f8'", false, "(1000000000000, 7)", []), None, "limit of 32 GiB");
    Ok(())
}

/// The reader takes 4 MiB at a time. Lines of 32 bytes after an odd start put a CRLF across the cut.
fn lines_are_counted_across_blocks() -> Result<()> {
    let count = 140_000;
    let body: String = (0..count).map(|index| format!("1 {index:<18} 0 0 0 0 0\r\n")).collect();
    let text = format!("\n{body}");
    assert_eq!(&text[(4 << 20) - 1..][..2], "\r\n");
    let table = read_with(&text, None).unwrap();
    assert!(table.bodies.iter().map(|body| body.position[0]).eq((0..count).map(f64::from)));
    assert_refused(text + "1 2", Some(count as u64 + 2), "has 2 fields");
    Ok(())
}

fn npy(descr: &str, fortran: bool, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes()]
        .concat()
        .into_iter()
        .chain(data)
        .collect()
}

fn arrays_are_read_in_any_order_and_width() -> Result<()> {
    let by_row = || ROWS.into_iter().flatten();
    let by_column = (0..7).flat_map(|column| ROWS.map(|row| row[column]));
    let plain = npy("'<f8'", false, "(3, 7)", by_row().flat_map(f64::to_le_bytes));
    assert_eq!(assert_read(&plain).place(2), Place::Row(2));
    assert_read(gzip(&plain));
    assert_read(npy(
        "'>f4'",
        true,
        "(3, 7)",
        by_column.flat_map(|value| (value as f32).to_be_bytes()),
    ));
    let with_id = ROWS.into_iter().flat_map(|row| [7.0].into_iter().chain(row));
    assert_read(npy("'<f8'", false, "(3, 8)", with_id.flat_map(f64::to_le_bytes)));

    let fields = "[('name', '|S2'), ('pos', '<f8', (3,)), ('vel', '<f8', (3,)), ('mass', '<f4')]";
    let record = |row: [f64; 7]| {
        [b"Io", bytemuck::cast_slice(&row[1..]), &(row[0] as f32).to_le_bytes()].concat()
    };
    assert_read(npy(fields, false, "(3,)", ROWS.into_iter().flat_map(record)));

    assert_refused(&plain[..plain.len() - 1], None, "ends before the 3 rows");
    assert_refused([&plain[..], &plain[..]].concat(), None, "goes on after the 3 rows");
    assert_refused(npy("'<f8'", false, "(21,)", [0; 168]), None, "shape is [21]");
    assert_refused(npy("'<f8'", false, "(7, 3)", [0; 168]), None, "3 columns");
    assert_refused(npy("'<c8'", false, "(3, 7)", [0; 168]), None, "cannot take '<c8' as numbers");
    assert_refused(npy("'<f8'", false, "(0, 7)", []), None, "holds no bodies");
    let error = read_with(
        npy("'<f8'", false, "(2, 7)", (0..112).map(|at| if at < 104 { 0 } else { 255 })),
        None,
    );
    assert!(
        error.unwrap_err().to_string().ends_with("row index 1: vz is NaN, not a finite number")
    );
    Ok(())
}

fn a_long_array_is_read_across_blocks_in_either_order() -> Result<()> {
    const COUNT: usize = 10_007;
    // The first column is an id.
    let cell = |row, column| (8 * row + column) as f32 + if column > 0 { 0.5 } else { 0.0 };
    let expected = Vec::from_iter((0..COUNT).flat_map(|row| (1..8).map(move |at| cell(row, at))));
    for fortran in [false, true] {
        let cells = (0..8 * COUNT)
            .map(|at| if fortran { cell(at % COUNT, at / COUNT) } else { cell(at / 8, at % 8) });
        let file =
            npy("'<f4'", fortran, &format!("({COUNT}, 8)"), cells.flat_map(f32::to_le_bytes));
        let table = read_with(file, None)?;
        assert!(values(&table).as_flattened().iter().map(|&it| it as f32).eq(expected.clone()));
    }
    Ok(())
}

fn output_reads_back_bit_for_bit() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(5);
    let any_bits = std::iter::repeat_with(|| f64::from_bits(random.u64(..)));
    let edges = [0.0, -0.0, 5e-324, f64::MAX, f64::MIN_POSITIVE, 0.1, 1e21];
    let numbers: Vec<f64> =
        edges.into_iter().chain(any_bits.filter(|v| v.is_finite())).take(7 * 3000).collect();
    let bodies: Vec<_> = bytemuck::cast_slice::<_, Body>(&numbers)
        .iter()
        .map(|&body| Body { mass: body.mass.abs(), ..body })
        .collect();
    let folder = tempdir().unwrap();
    let formats: [(_, &[u8]); 4] = [
        ("a.csv", b"m,x,y,z,vx,vy,vz\n0.0,-0.0,"),
        ("a.NPY", b"\x93NUMPY"),
        ("a.csv.gz", b"\x1f\x8b"),
        ("a.npy.gz", b"\x1f\x8b"),
    ];
    for (name, start) in formats {
        let path = folder.path().join(name);
        Output::new(&path).unwrap().write(&bodies).unwrap();
        assert!(fs::read(&path).unwrap().starts_with(start), "{name}");
        let back = file::read(&path, None).unwrap().bodies;
        assert!(
            bytemuck::cast_slice::<_, u64>(&back) == bytemuck::cast_slice::<_, u64>(&bodies),
            "{name}"
        );
    }
    Ok(())
}

fn a_failed_write_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("state.csv");
    fs::write(&path, "old").unwrap();
    let error = Destination::new(&path).unwrap().replace(|output| {
        output.write_all(&[b'x'; 100_000])?;
        Err(io::ErrorKind::StorageFull.into())
    });
    assert_eq!(error.unwrap_err().kind, ErrorKind::Io(io::ErrorKind::StorageFull));
    let lost = Body { position: [0.0, f64::NAN, 0.0], ..Body::default() };
    let error = Output::new(&path).unwrap().write(&[Body::default(), lost]).unwrap_err();
    assert_eq!(error.place, Some(Place::Row(1)));
    for unwritable in ["missing/state.csv", "state.csv/below", "new/", "."] {
        Destination::new(folder.path().join(unwritable)).expect_err(unwritable);
    }
    Destination::new(folder.path().join("only-checked.csv")).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}

#[cfg(not(unix))]
fn replacing_keeps_links_and_permissions() -> Result<()> {
    crate::support::require(false, "needs Unix")
}

#[cfg(unix)]
fn replacing_keeps_links_and_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempdir().unwrap();
    let [link, target, usual] = ["link", "target", "usual"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let write = |text: &str| {
        Destination::new(&link)
            .unwrap()
            .replace(|output| output.write_all(text.as_bytes()))
            .unwrap()
    };
    symlink("target", &link).unwrap();
    fs::write(&usual, "").unwrap();
    write("first");
    assert_eq!(mode(&target), mode(&usual));
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    write("second");
    assert!(link.is_symlink());
    assert_eq!((fs::read_to_string(&target).unwrap().as_str(), mode(&target)), ("second", 0o640));
    Ok(())
}
