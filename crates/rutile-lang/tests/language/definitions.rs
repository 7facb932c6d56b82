//! Finding a function's text in its file.

use rutile_lang::{Definition, Definitions};

fn find(file: &str, name: &str, line: u32) -> Option<Definition> {
    Definitions::of(file).unwrap().find(name, line)
}

#[test]
fn a_function_is_found_from_any_line_of_its_decorators() {
    let file = "def f(): pass\n@a(\n  lambda: 1)  # def f():\n@b\ndef f(x):\n    return x  # last\n\n# after\n";
    let expected = Definition { text: "def f(x):\n    return x  # last\n".into(), first_line: 5, indent: 0 };
    for line in 2..=5 {
        assert_eq!(find(file, "f", line).as_ref(), Some(&expected));
    }
    assert_eq!(find(file, "f", 1).unwrap().text, "def f(): pass\n");
    assert_eq!([find(file, "f", 6), find(file, "g", 5)], [None, None]);
}

#[test]
fn dedenting_leaves_strings_and_shallow_lines_whole() {
    let file = "\u{feff}if x:\r\n\tdef f():\r\n\t\ta = '''1\r\n\t\t2'''\r\n# margin\r\n\t\treturn (\r\n3)";
    let text = "def f():\n\ta = '''1\n\t\t2'''\n# margin\n\treturn (\n3)\n".into();
    assert_eq!(find(file, "f", 2), Some(Definition { text, first_line: 2, indent: 1 }));
}

#[test]
fn lines_that_are_not_python_hide_no_function() {
    assert_eq!(find("%time x = 1\n!ls\ndef f():\n    pass\n", "f", 3).unwrap().first_line, 3);
}

#[test]
fn a_long_table_is_not_deep() {
    let file = format!("table = [{}]\ndef f():\n    pass\n", "(1, -2), ".repeat(20_000));
    assert!(find(&file, "f", 2).is_some());
}
