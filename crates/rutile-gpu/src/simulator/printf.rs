//! What C's `printf` writes, for the conversions that kernels use.

/// `None` if the format has another conversion, or the arguments are too few or too many.
pub(super) fn printf(format: &str, mut args: impl Iterator<Item = u64>) -> Option<String> {
    let (mut text, mut rest) = (String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        let (digits, after) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let width = digits.parse().unwrap_or(0);
        let conversion = ["%", "u", "f", "lld", "llu", "llx"].into_iter().find(|known| after.starts_with(known))?;
        text += before;
        text += &match conversion {
            "%" => "%".to_owned(),
            "u" => format!("{:width$}", args.next()? as u32),
            "f" => format!("{:.6}", f64::from_bits(args.next()?)).to_lowercase(),
            "lld" => (args.next()? as i64).to_string(),
            "llu" => args.next()?.to_string(),
            _ => format!("{:0width$x}", args.next()?),
        };
        rest = &after[conversion.len()..];
    }
    args.next().is_none().then(|| text + rest)
}
