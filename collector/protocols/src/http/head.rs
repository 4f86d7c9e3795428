/// A request's or a response's first line and headers, under either version.
#[derive(Debug, Default, PartialEq)]
pub struct Head {
    /// As it was sent. Under HTTP/2, a line for each field.
    pub text: Vec<u8>,
    pub method: Option<String>,
    pub path: Option<Vec<u8>>,
    pub status: Option<u16>,
    /// Names are in lower case.
    pub(crate) fields: Vec<(String, Vec<u8>)>,
}

impl Head {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|it| it.0 == name)
            .and_then(|it| str::from_utf8(&it.1).ok())
            .map(str::trim)
    }

    /// Whether a field has a word in it, letter case aside.
    pub fn says(&self, name: &str, word: &str) -> bool {
        self.field(name).is_some_and(|value| value.to_ascii_lowercase().contains(word))
    }

    /// With its port, if it names one.
    pub fn host(&self) -> Option<&str> {
        self.field(":authority").or(self.field("host"))
    }

    /// It comes before the real response.
    pub fn is_interim(&self) -> bool {
        matches!(self.status, Some(100 | 102..200))
    }
}
