//! Checks a container's `resources` for slips that Kubernetes takes at their word.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::ResourceRequirements, apimachinery::pkg::api::resource::Quantity,
};

use crate::size::UNITS;

const NAMES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// No container runtime starts a container in less than this.
const MIN_BYTES: f64 = (4 << 20) as f64;
/// From here up, a number of cores is thousandths that have lost their `m`.
const TOO_MANY_CORES: f64 = 200.0;

/// `path` is where `resources` is in the document.
pub(crate) fn check(resources: &ResourceRequirements, path: &str) -> Result<(), String> {
    let requests = amounts(resources.requests.as_ref(), &format!("{path}.requests"))?;
    let limits = amounts(resources.limits.as_ref(), &format!("{path}.limits"))?;
    match requests.iter().find(|&(name, amount)| limits.get(name).is_some_and(|max| amount > max)) {
        Some((name, _)) => Err(format!(
            "{path}.requests.{name} is more than its limit, so no pod could be made; \
             lower the request or raise the limit"
        )),
        None => Ok(()),
    }
}

/// The memory limit, if there is one that can be read.
pub(crate) fn memory_limit(resources: &ResourceRequirements) -> Option<u64> {
    parse(&resources.limits.as_ref()?.get("memory")?.0)
        .map(|bytes| bytes as u64)
        .filter(|&bytes| bytes > 0)
}

fn amounts<'a>(
    quantities: Option<&'a BTreeMap<String, Quantity>>,
    path: &str,
) -> Result<BTreeMap<&'a str, f64>, String> {
    let checked = quantities.into_iter().flatten().map(|(name, Quantity(text))| {
        let amount = amount(name, text).map_err(|why| format!("{path}.{name} {why}"))?;
        Ok((name.as_str(), amount))
    });
    checked.collect()
}

fn amount(name: &str, text: &str) -> Result<f64, String> {
    if !(NAMES.contains(&name) || name.starts_with("hugepages-") || name.contains('/')) {
        return Err(format!("is not a known resource; use {}", NAMES.join(", ")));
    }
    let is_bytes = matches!(name, "memory" | "ephemeral-storage");
    let example = if is_bytes { "512Mi or 2Gi" } else { "500m or 2" };
    let fault = match parse(text) {
        None => "which is not a quantity",
        Some(_) if is_bytes && text.ends_with('m') => "which means thousandths of a byte",
        Some(bytes) if is_bytes && bytes > 0.0 && bytes < MIN_BYTES => "which is too few bytes",
        Some(cores) if name == "cpu" && cores >= TOO_MANY_CORES => "which means that many cores",
        Some(amount) => return Ok(amount),
    };
    Err(format!("is {text:?}, {fault}; write it as in {example}"))
}

fn parse(text: &str) -> Option<f64> {
    let mut units = [("m", 1e-3)].into_iter().chain(UNITS.map(|(name, unit)| (name, unit as f64)));
    let (number, unit) = units.find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    let amount = number.parse::<f64>().ok()? * unit;
    (amount.is_finite() && amount >= 0.0).then_some(amount)
}
