//! Choosing devices by trait, as `OMP_AVAILABLE_DEVICES` and `OMP_DEFAULT_DEVICE` do.

/// Longer values are refused, which also bounds the depth of an expression.
const MAX_LENGTH: usize = 4096;
const MAX_NESTING: usize = 32;

/// What a device can be asked about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    Kind,
    Vendor,
    Arch,
    Isa,
    Uid,
}

/// An expression that picks devices.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selector {
    All,
    Number(usize),
    Has(Trait, String),
    Not(Box<Selector>),
    And(Vec<Selector>),
    Or(Vec<Selector>),
    /// `length` of the matches from number `first` on, `stride` apart.
    Section {
        of: Box<Selector>,
        first: usize,
        length: usize,
        stride: usize,
    },
}

/// An item of `OMP_DEFAULT_DEVICE`; the first that names a device counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DefaultDevice {
    Number(i32),
    Initial,
    Invalid,
    /// As if the variable were not set.
    Default,
    First(Selector),
}

impl Selector {
    /// The matches among devices `0..count`, ascending.
    pub fn pick(&self, count: usize, has: &dyn Fn(usize, Trait, &str) -> bool) -> Vec<usize> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.pick(count, has)).collect::<Vec<_>>();
        let those = |test: &dyn Fn(&usize) -> bool| (0..count).filter(test).collect();
        match self {
            Self::All => those(&|_| true),
            Self::Number(number) => those(&|device| device == number),
            Self::Has(name, value) => those(&|&device| has(device, *name, value)),
            Self::Not(inner) => {
                let inner = inner.pick(count, has);
                those(&|device| !inner.contains(device))
            }
            Self::And(parts) => {
                let parts = each(parts);
                those(&|device| parts.iter().all(|part| part.contains(device)))
            }
            Self::Or(parts) => {
                let parts = each(parts);
                those(&|device| parts.iter().any(|part| part.contains(device)))
            }
            Self::Section { of, first, length, stride } => {
                of.pick(count, has).into_iter().skip(*first).step_by(*stride).take(*length).collect()
            }
        }
    }
}

pub fn available_devices(text: &str) -> Result<Vec<Selector>, String> {
    list(text, |parser| parser.item())
}

pub fn default_device(text: &str) -> Result<Vec<DefaultDevice>, String> {
    list(text, |parser| {
        if parser.eat("initial") || parser.eat("-1") {
            return Ok(DefaultDevice::Initial);
        }
        if parser.eat("invalid") {
            return Ok(DefaultDevice::Invalid);
        }
        if parser.eat("default") {
            return Ok(DefaultDevice::Default);
        }
        match parser.number().map(i32::try_from) {
            Some(number) => number.map(DefaultDevice::Number).map_err(|_| "a smaller device number".into()),
            None => parser
                .item()
                .map(DefaultDevice::First)
                .map_err(|expected| format!("a number, initial, invalid, default or {expected}")),
        }
    })
}

fn list<T>(text: &str, item: impl Fn(&mut Parser) -> Result<T, String>) -> Result<Vec<T>, String> {
    if text.len() > MAX_LENGTH {
        return Err(format!("at most {MAX_LENGTH} characters"));
    }
    let mut parser = Parser { rest: text, depth: 0 };
    let items = parser.separated(",", item)?;
    if parser.rest.trim().is_empty() { Ok(items) } else { Err(parser.expected("a comma, && or ||")) }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    /// Takes `token` off the text, if that starts with it.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let found = self.rest.split_at_checked(token.len()).filter(|(head, _)| head.eq_ignore_ascii_case(token));
        let Some((_, rest)) = found else { return false };
        self.rest = rest;
        true
    }

    fn need(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("'{token}'"))) }
    }

    fn expected(&self, what: &str) -> String {
        if self.rest.is_empty() { format!("{what} at the end") } else { format!("{what} at {:?}", self.rest) }
    }

    fn number(&mut self) -> Option<usize> {
        let text = self.rest.trim_start();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let number = digits.parse().ok()?;
        self.rest = rest;
        Some(number)
    }

    fn separated<T>(&mut self, by: &str, item: impl Fn(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = vec![item(self)?];
        while self.eat(by) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A subscript applies to the whole expression before it.
    fn item(&mut self) -> Result<Selector, String> {
        let selector = if self.eat("*") { Selector::All } else { self.or()? };
        if self.eat("[") { self.section(selector) } else { Ok(selector) }
    }

    fn or(&mut self) -> Result<Selector, String> {
        self.separated("||", |parser| parser.separated("&&", Self::factor).map(Selector::And)).map(Selector::Or)
    }

    fn factor(&mut self) -> Result<Selector, String> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(format!("at most {MAX_NESTING} levels of nesting"));
        }
        let selector = if self.eat("!") {
            Selector::Not(Box::new(self.factor()?))
        } else if self.eat("(") {
            let inner = self.or()?;
            self.need(")")?;
            inner
        } else if self.eat("device_num") {
            self.need("(")?;
            let number = self.number().ok_or_else(|| self.expected("a device number"))?;
            self.need(")")?;
            Selector::Number(number)
        } else if let Some(number) = self.number() {
            Selector::Number(number)
        } else {
            self.has()?
        };
        self.depth -= 1;
        Ok(selector)
    }

    fn has(&mut self) -> Result<Selector, String> {
        let traits = [
            ("kind", Trait::Kind),
            ("vendor", Trait::Vendor),
            ("arch", Trait::Arch),
            ("isa", Trait::Isa),
            ("uid", Trait::Uid),
        ];
        let Some((_, name)) = traits.into_iter().find(|(word, _)| self.eat(word)) else {
            return Err(self.expected("a trait: kind(…), vendor(…), arch(…), isa(…) or uid(…)"));
        };
        self.need("(")?;
        let (value, rest) = self.rest.split_once(')').ok_or("')' at the end")?;
        self.rest = rest;
        Ok(Selector::Has(name, value.trim().trim_matches(['"', '\'']).into()))
    }

    fn section(&mut self, of: Selector) -> Result<Selector, String> {
        let first = self.number();
        let (length, stride) = if self.eat(":") {
            (self.number().unwrap_or(usize::MAX), if self.eat(":") { self.number().unwrap_or(1) } else { 1 })
        } else {
            first.ok_or_else(|| self.expected("an index"))?;
            (1, 1)
        };
        if stride == 0 {
            return Err(self.expected("a stride above 0"));
        }
        self.need("]")?;
        Ok(Selector::Section { of: Box::new(of), first: first.unwrap_or(0), length, stride })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(text: &str) -> Vec<Vec<usize>> {
        let devices = [("gpu", "amd"), ("cpu", "amd"), ("gpu", "nvidia"), ("gpu", "nvidia"), ("gpu", "nvidia")];
        let has = |device: usize, name, value: &str| match name {
            Trait::Kind => devices[device].0 == value,
            Trait::Vendor => devices[device].1 == value,
            _ => value == format!("id-{device}"),
        };
        available_devices(text).unwrap().iter().map(|selector| selector.pick(devices.len(), &has)).collect()
    }

    #[test]
    fn expressions_pick_devices() {
        assert_eq!(picks(" KIND (gpu) && vendor(\"amd\") , *"), [vec![0], vec![0, 1, 2, 3, 4]]);
        assert_eq!(picks("!kind(gpu)&&vendor(amd)||uid(id-4)"), [[1, 4]]);
        assert_eq!(
            picks("(kind(gpu)&&vendor(nvidia))[1:2],kind(gpu)[1],kind(gpu)[::2]"),
            [vec![3, 4], vec![2], vec![0, 3]]
        );
        assert_eq!(picks("3,9,device_num(1)"), [vec![3], vec![], vec![1]]);
        assert_eq!(picks("*[3:],kind(gpu)&&vendor(nvidia)[0],!vendor(amd)[1]"), [vec![3, 4], vec![2], vec![3]]);
    }

    #[test]
    fn default_devices_mix_numbers_words_and_traits() {
        let items = default_device("kind(gpu), Initial, 2, INVALID").unwrap();
        use DefaultDevice::*;
        assert!(matches!(items[..], [First(_), Initial, Number(2), Invalid]), "{items:?}");
    }

    #[test]
    fn mistakes_are_located() {
        for (text, expected) in [
            ("gpu", "a trait"),
            ("kind(gpu", "')' at the end"),
            ("kind(gpu) vendor(amd)", "at \"vendor(amd)\""),
            ("kind(gpu)[0:1:0]", "a stride"),
            ("kind(gpu)[]", "an index"),
            (&"(".repeat(1000), "nesting"),
            (&"0,".repeat(3000), "4096 characters"),
        ] {
            let message = available_devices(text).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
