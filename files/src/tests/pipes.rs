use std::io::PipeWriter;
use std::os::fd::OwnedFd;

use super::*;

/// A pipe that is still open, with `content` in it.
fn pipe(content: &str) -> (Input, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(content.as_bytes()).unwrap();
    (Input::new(OwnedFd::from(reader).into(), InputOptions::default()).unwrap(), writer)
}

/// The second part is sent only once the first row has come out, so a reader that waits would hang.
#[test]
fn rows_arrive_at_once_wherever_the_text_is_cut() {
    for (first, second) in [
        ("id,city\n1,a\n", "-20,\"b \"\"c\"\"\r\nd\"\r\n"),
        ("[{\"id\":1,\"city\":\"a\"}", ",{\"id\":-2.0e+1,\"city\":\"b \\\"c\\\"\\r\\n\\u0064\"}]"),
    ] {
        for cut in 0..second.len() {
            let (input, writer) = pipe(&format!("{first}{}", &second[..cut]));
            let (mut writer, mut batches) = (Some(writer), Vec::new());
            let load = input.check(cities(&[])).unwrap();
            load.run(|changes| {
                writer
                    .take()
                    .into_iter()
                    .for_each(|mut writer| writer.write_all(&second.as_bytes()[cut..]).unwrap());
                batches.push(changes);
                Ok(())
            })
            .unwrap();
            let printed = print(Changes::concat(&batches).unwrap().rows(), OutputFormat::Csv);
            assert_eq!(printed, "id,city\n1,a\n-20,\"b \"\"c\"\"\r\nd\"\n");
        }
    }
}

#[test]
fn exactly_the_rows_before_a_bad_one_are_written() {
    for bad in ["Bern,x", "Bern,", "Bern", "\"Bern\"!,3"] {
        let (input, _open) = pipe(&format!("city,id\nOslo,1\nRome,2\n{bad}\nRiga,4\n"));
        let mut written = 0;
        let outcome = input.check(cities(&["id"])).unwrap().run(|changes| {
            written += changes.len();
            Ok(())
        });
        assert!(outcome.unwrap_err().to_string().starts_with("line 4"));
        assert_eq!(written, 2);
    }
}

#[test]
fn inference_keeps_a_pipe_for_the_load() {
    let (mut input, _) = pipe("id,city\n1,Oslo\n");
    let table = create(input.infer(&[], &[]).unwrap().definition).unwrap();
    assert_eq!(print(load(input, &table).unwrap().rows(), OutputFormat::Csv), "id,city\n1,Oslo\n");
}
