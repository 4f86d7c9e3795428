//! The `.proto` files. That of events is made from the tables, so it cannot lack a column.

use std::fmt::Write;

use arrow::datatypes::DataType;
use porthole_schema::{Table, tables};

use crate::protobuf::FIRST_TABLE;

/// Each by the path that it is imported by.
pub fn proto_files() -> [(&'static str, String); 3] {
    [
        ("porthole/v1/events.proto", events()),
        ("porthole/v1/feed.proto", include_str!("../proto/porthole/v1/feed.proto").to_owned()),
        (
            "porthole/v1/control.proto",
            include_str!("../proto/porthole/v1/control.proto").to_owned(),
        ),
    ]
}

fn message_name(table: &Table) -> String {
    String::from_iter(table.name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]))
        + "Row"
}

fn field_type(data_type: &DataType) -> String {
    let single = |data_type: &DataType| match data_type {
        DataType::Utf8 => "string",
        DataType::Int64 => "int64",
        DataType::UInt64 => "uint64",
        DataType::Boolean => "bool",
        _ => "RowId",
    };
    match data_type {
        DataType::Timestamp(..) => "google.protobuf.Timestamp".into(),
        DataType::Map(..) => "map<string, string>".into(),
        DataType::List(item) => format!("repeated {}", single(item.data_type())),
        other => format!("optional {}", single(other)),
    }
}

fn events() -> String {
    let mut text = include_str!("events_opening.txt").to_owned()
        + "  // The table's own columns.\n  oneof row {\n";
    let mut messages = String::new();
    for (number, table) in (FIRST_TABLE..).zip(tables::ALL) {
        let (Table { name, about, .. }, message, schema) =
            (table, message_name(table), table.schema());
        let _ = writeln!(text, "    // {about}\n    {message} {name} = {number};");
        let _ = writeln!(messages, "\n// {about}\nmessage {message} {{");
        for (number, (column, field)) in
            (1..).zip(table.columns().zip(schema.fields()).skip(Table::common_columns().len()))
        {
            let mark = if table.is_content(column.name) { " Content." } else { "" };
            let _ = writeln!(
                messages,
                "  // {}{mark}\n  {} {} = {number};",
                column.about,
                field_type(field.data_type()),
                column.name
            );
        }
        messages += "}\n";
    }
    format!("{text}  }}\n}}\n{messages}")
}
