//! The real keys, and where each takes its placeholder's place.

use data_encoding::BASE64;
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use porthole_policy::Secret;

use crate::scrub::Forms;

pub struct Key {
    pub variable: String,
    pub placeholder: String,
    /// Visible ASCII and spaces.
    pub value: String,
    pub terms: Secret,
}

pub struct Keys {
    all: Vec<Key>,
    pub(crate) forms: Forms,
}

impl Key {
    /// The header's value with the key in it, if it is the placeholder in a usual form.
    fn in_place_of(&self, value: &str) -> Option<String> {
        let (scheme, rest) = value.split_at(value.find(' ').map_or(0, |at| at + 1));
        if rest.trim_start() == self.placeholder {
            return Some(format!("{scheme}{}", self.value));
        }
        let basic =
            BASE64.decode(rest.as_bytes()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic "));
        let basic = String::from_utf8(basic?).ok()?;
        let halves = <[&str; 2]>::from(basic.split_once(':')?);
        let real = halves.map(|it| if it == self.placeholder { &self.value } else { it });
        (real != halves).then(|| format!("{scheme}{}", BASE64.encode(real.join(":").as_bytes())))
    }
}

impl Keys {
    pub fn new(all: Vec<Key>) -> Self {
        Self { forms: Forms::of(all.iter().map(|it| it.value.as_bytes())), all }
    }

    pub fn all(&self) -> &[Key] {
        &self.all
    }

    /// Under any port: one server may answer on several.
    pub(crate) fn has_any_for(&self, host: &str) -> bool {
        self.all.iter().flat_map(|it| &it.terms.hosts).any(|it| it.fits(host, it.first_port()))
    }

    /// Gives the keys that it has put in.
    pub(crate) fn put_in(&self, host: &str, port: u16, headers: &mut HeaderMap) -> Vec<&Key> {
        let put = |key: &&Key| {
            let mut is_used = false;
            for (_, value) in
                headers.iter_mut().filter(|(name, _)| key.terms.goes_in(name.as_str()))
            {
                let real = value
                    .to_str()
                    .ok()
                    .and_then(|it| HeaderValue::try_from(key.in_place_of(it)?).ok());
                if let Some(real) = real {
                    (*value, is_used) = (real, true);
                    // Or HTTP/2 would compress it, beside headers that the guest chooses.
                    value.set_sensitive(true);
                }
            }
            is_used
        };
        self.all.iter().filter(|key| key.terms.goes_to(host, port)).filter(put).collect()
    }

    pub(crate) fn scrubbed(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        self.forms.scrub(&mut bytes);
        bytes
    }

    pub(crate) fn scrub_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut().filter(|_| !self.all.is_empty()) {
            *value = self.scrubbed(value.as_bytes()).try_into().expect("a star can stand anywhere");
        }
        let is_telling =
            |name: &str| self.all.iter().any(|key| name.contains(&key.value.to_ascii_lowercase()));
        let telling = Vec::from_iter(headers.keys().filter(|it| is_telling(it.as_str())).cloned());
        telling.into_iter().for_each(|name| drop(headers.remove(name)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_takes_only_its_own_place() {
        let terms = Secret { hosts: vec!["a.test:443".parse().unwrap()], ..Secret::default() };
        let keys = Keys::new(vec![Key {
            variable: "K".into(),
            placeholder: "stand".into(),
            value: "the-real-one".into(),
            terms,
        }]);
        let basic = |text: &str| format!("Basic {}", BASE64.encode(text.as_bytes()));
        for (host, port, name, value, wanted) in [
            ("a.test", 443, "x-api-key", "stand", "the-real-one"),
            ("a.test", 443, "authorization", "Bearer stand", "Bearer the-real-one"),
            ("a.test", 443, "authorization", &basic("me:stand"), &basic("me:the-real-one")),
            ("a.test", 443, "authorization", &basic("stand:"), &basic("the-real-one:")),
            ("a.test", 443, "authorization", "Bearer stands", "Bearer stands"),
            ("a.test", 443, "authorization", "Bearer a stand", "Bearer a stand"),
            ("a.test", 443, "user-agent", "stand", "stand"),
            ("a.test", 8443, "x-api-key", "stand", "stand"),
            ("b.a.test", 443, "x-api-key", "stand", "stand"),
        ] {
            let mut headers =
                HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            let used = keys.put_in(host, port, &mut headers).len();
            assert_eq!(
                (headers[name].to_str().unwrap(), used),
                (wanted, usize::from(value != wanted))
            );
        }
    }
}
