use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// Each piece as `LINE:TEXT`, with its kind unless it is a statement.
fn read(script: &str, standard_conforming_strings: bool) -> Vec<String> {
    let (mut reader, show) = (Reader::new(script.as_bytes()), String::from_utf8_lossy);
    let describe = |Piece { line, text, kind }| match kind {
        Kind::Statement => format!("{line}:{}", show(text)),
        Kind::Copy { rows } => format!("{line}:{} <{}>", show(text), show(rows)),
        Kind::CopyInMidLine => format!("{line}:mid-line"),
        Kind::Command { name } => format!("{line}:command {}", show(name)),
        Kind::Down => format!("{line}:down to {}", line + line_ends(text)),
    };
    std::iter::from_fn(|| reader.next_piece(standard_conforming_strings)).map(describe).collect()
}

/// With each kind of line end, and with a byte order mark.
#[track_caller]
fn assert_pieces(script: &str, expected: &[&str]) {
    for (mark, end) in [("", "\n"), ("\u{feff}", "\r\n"), ("", "\r")] {
        let expected = Vec::from_iter(expected.iter().map(|piece| piece.replace('\n', end)));
        assert_eq!(read(&format!("{mark}{}", script.replace('\n', end)), true), expected);
    }
}

#[test]
fn what_is_never_closed_goes_to_the_parser() {
    for open in ["'a", "\"a", "$x$ a $y$", "/* /* */", r"E'\'"] {
        assert_pieces(&format!("a;\n{open}; b;"), &["1:a", &format!("2:{open}; b;")]);
    }
    assert_pieces("SELECT (1; b", &["1:SELECT (1", "1:b"]);
}

#[test]
fn only_psql_commands_that_change_nothing_are_passed_over() {
    assert_pieces("\\restrict k3Y\n \\set ON_ERROR_STOP 'ON' \na;\\set ON_ERROR_STOP\n\\unrestrict k3Y", &["3:a"]);
    for command in [r"\set ON_ERROR_STOP off", r"\set x 1", r"\set ON_ERROR_STOP on \\ DELETE FROM t"] {
        assert_pieces(&format!("\n{command}\na"), &[r"2:command \set", "3:a"]);
    }
    assert_pieces("\\restrict a\\i", &[r"1:command \restrict"]);
    assert_pieces("SELECT\n1 \\gset", &[r"2:command \gset"]);
}

#[test]
fn rows_follow_only_a_copy_from_stdin() {
    assert_pieces("copy t from STDIN; -- rows\n';\n\\.x\n\\.\na", &["1:copy t from STDIN <';\n\\.x\n>", "5:a"]);
    assert_pieces(
        "COPY t FROM stdin;\n\\.\nCOPY t FROM stdin;\n1",
        &["1:COPY t FROM stdin <>", "3:COPY t FROM stdin <1>"],
    );
    assert_pieces("COPY t FROM stdin; a", &["1:mid-line", "1:a"]);
    for other in
        ["COPY (SELECT FROM stdin) TO 'f'", "COPY t FROM 'f' WHERE a IS DISTINCT FROM stdin", "SELECT FROM stdin"]
    {
        assert_pieces(&format!("{other};\na"), &[&format!("1:{other}"), "2:a"]);
    }
}

#[test]
fn down_sections_are_set_apart() {
    for (up, down) in [
        ("-- +goose Up", "--+goose down"),
        ("-- migrate:up", "-- migrate:down"),
        ("-- +migrate Up", "-- +migrate Down x"),
    ] {
        let file = format!("{up}\na\n{down}\nit's;");
        assert_pieces(&file, &["2:a", "3:down to 4"]);
        assert_pieces(
            &format!("{file}\n{file}{file}"),
            &["2:a", "3:down to 4", "6:a", "7:down to 8", "9:a", "10:down to 11"],
        );
        assert_pieces(&format!("{down}\nb;\n{up}\na;"), &["1:down to 2", "4:a"]);
        assert_pieces(&format!("a; {down}\n/*\n{down}\n*/ '\n{down}\n'"), &["1:a", &format!("4:'\n{down}\n'")]);
    }
    assert_pieces("-- migrate:down is not needed\na", &["2:a"]);
    assert_pieces("-- +goose StatementBegin\na\n-- +goose StatementEnd\nb", &["2:a", "4:b"]);
}

#[test]
fn a_migration_can_decline_its_transaction() {
    for (script, wish) in [
        ("a; -- +goose Up", None),
        ("\u{feff}-- +goose Up\r", Some(true)),
        ("-- +goose NO TRANSACTION\n-- +goose Up", Some(false)),
        ("-- +migrate Up notransaction", Some(false)),
        ("-- migrate:up transaction:false\r\n", Some(false)),
        ("-- migrate:up\n-- migrate:down transaction:false", Some(true)),
    ] {
        assert_eq!(wants_transaction(script.as_bytes()), wish, "{script}");
    }
}

/// Text that would mean something outside quotes.
fn tricky() -> impl Strategy<Value = String> {
    let parts = [
        ";",
        "'",
        "\"",
        "\\",
        "$",
        "$$",
        "--",
        "/*",
        "*/",
        "(",
        "\n",
        "é",
        " ",
        "\n-- +goose Down\n",
        "\n\\.\n",
        " end",
    ];
    vec(select(parts.to_vec()), 0..6).prop_map(|parts| parts.concat())
}

fn expression(is_standard: bool) -> impl Strategy<Value = String> {
    (tricky(), 0..8).prop_map(move |(text, form)| {
        let escaped = text.replace('\\', r"\\").replace('\'', r"\'");
        match form {
            0 if is_standard => format!("'{}'", text.replace('\'', "''")),
            0 => format!("'{escaped}'"),
            1 => format!("E'{escaped}''{escaped}'"),
            2 => format!("e'' -- '\n'{escaped}'"),
            3 => format!("\"{}\"", text.replace('"', "\"\"")),
            4 => format!("$é1${text}$é1$"),
            5 => format!("1 /* /* {} */ ; */ + a$b$ + $1", text.replace('*', "")),
            6 if is_standard => r"date'\'".into(),
            _ => "CASE WHEN t.end THEN begin END atomic".into(),
        }
    })
}

/// A statement, and the rows that follow it.
fn statement(is_standard: bool) -> impl Strategy<Value = (String, Option<String>)> {
    (expression(is_standard), tricky(), 0..6).prop_map(|(value, rows, form)| match form {
        0 => (format!("CREATE OR REPLACE RULE r AS ON INSERT TO t DO (SELECT ({value}); SELECT {value};)"), None),
        1 => (format!("create function begin() begin /**/ atomic SELECT {value};; SELECT 1 AS end;\nend"), None),
        2 => ("CREATE PROCEDURE p(begin atomic) BEGIN ATOMIC END".into(), None),
        3 => (format!("COPY t (a) FROM stdin WHERE {value}"), Some(format!("{}\n", rows.replace('.', "N")))),
        _ => (format!("SELECT begin atomic, {value}"), None),
    })
}

proptest! {
    #[test]
    fn statements_come_back_with_their_lines(
        (is_standard, statements) in any::<bool>().prop_flat_map(|is_standard| {
            let gap = select(vec!["", " ", "\n\n", ";", "-- it's;\n", "/* ' */", "\\set ON_ERROR_STOP on\n", "\u{feff}"]);
            (Just(is_standard), vec((gap, statement(is_standard)), 0..6))
        }),
        end in select(vec!["\n", "\r\n", "\r"]),
        lacks_semicolon: bool,
    ) {
        let (mut script, mut expected) = (String::new(), Vec::new());
        for (gap, (text, rows)) in statements {
            script += gap;
            let shown = rows.as_ref().map_or(String::new(), |rows| format!(" <{rows}>"));
            expected.push(format!("{}:{text}{shown}", script.matches('\n').count() + 1).replace('\n', end));
            script += &format!("{text};{}", rows.map_or(String::new(), |rows| format!("\n{rows}\\.\n")));
        }
        let script = script.strip_suffix(';').filter(|_| lacks_semicolon).unwrap_or(&script);
        prop_assert_eq!(read(&script.replace('\n', end), is_standard), expected);
    }

    /// Without comments and psql's commands, every letter is in exactly one piece.
    #[test]
    fn nothing_is_dropped(
        parts in vec(select(vec!["a", "e", "'", "\"", "$", ";", "\n", "\r", " ", "(", ")", "/*", "é", " create rule ",
                                 " create function ", " begin atomic ", " end ", ";copy t from stdin;\n"]), 0..30),
        is_standard: bool,
    ) {
        let script = parts.concat();
        let (mut reader, mut found) = (Reader::new(script.as_bytes()), Vec::new());
        while let Some(Piece { text, kind, .. }) = reader.next_piece(is_standard) {
            found.extend(text.iter().chain(if let Kind::Copy { rows } = kind { rows } else { &[] }));
        }
        let letters = |text: &[u8]| Vec::from_iter(text.iter().copied().filter(u8::is_ascii_alphabetic));
        prop_assert_eq!(letters(&found), letters(script.as_bytes()));
    }

    #[test]
    fn any_bytes_are_read_to_their_end(script in vec(prop_oneof![any::<u8>(), select(b"'\"$\\;-/*e.\r\n".to_vec())], 0..40)) {
        let mut reader = Reader::new(&script);
        prop_assert!(std::iter::from_fn(|| reader.next_piece(false)).take(41).count() <= script.len());
    }
}
