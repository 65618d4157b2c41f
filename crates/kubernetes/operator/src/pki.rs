//! The installation's certificate authority, and the certificates that it issues and renews.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

const AUTHORITY_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);
/// Certificates start this much early, for nodes whose clocks are behind.
const CLOCK_SLACK: Duration = Duration::from_hours(1);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, PartialEq)]
pub struct Authority {
    pub signer: Pair,
    /// The signer's certificate, and during a rotation another.
    pub trusted: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Server,
    /// Only shards may ever act as TLS clients.
    ServerAndClient,
}

impl Pair {
    /// Whether a broker could load it.
    pub fn can_serve(&self) -> bool {
        let load = || {
            let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes());
            let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())?;
            #[expect(deprecated, reason = "ring is the one provider that we build")]
            let provider = rustls::crypto::ring::default_provider();
            anyhow::Ok(CertifiedKey::from_der(chain.collect::<Result<_, _>>()?, key, &provider)?)
        };
        load().is_ok()
    }
}

impl Authority {
    fn alone(signer: Pair) -> Self {
        Self { trusted: signer.certificate.clone(), signer }
    }

    /// `stored` if it is sound. One that nears its end is signed again with the same key, so that
    /// all certificates stay valid under both the old and the new.
    pub fn keep_or_renew(stored: Option<Pair>, now: SystemTime) -> anyhow::Result<Self> {
        let expires = stored.as_ref().and_then(|pair| expiry(pair, &pair.certificate, &[]));
        let key = match (stored, expires) {
            (Some(pair), Some(expires)) if now + AUTHORITY_LIFETIME / 3 < expires => {
                return Ok(Self::alone(pair));
            }
            (Some(pair), Some(_)) => KeyPair::from_pem(&pair.key)?,
            _ => KeyPair::generate()?,
        };
        let mut params = params("topicmesh CA", &[], AUTHORITY_LIFETIME, now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self::alone(Pair {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        }))
    }

    /// A certificate for `names`, which is `stored` for as long as that will do, and the time until
    /// it should be renewed.
    pub fn keep_or_issue(
        &self,
        stored: Option<Pair>,
        names: &[String],
        usage: Usage,
        lifetime: Duration,
        now: SystemTime,
    ) -> anyhow::Result<(Pair, Duration)> {
        if let Some(pair) = stored
            && let Some(expires) = expiry(&pair, &self.signer.certificate, names)
            && let Ok(until_renewal) = expires.duration_since(now + lifetime / 3)
            && until_renewal <= lifetime
        {
            return Ok((pair, until_renewal));
        }
        let mut params = params("topicmesh", names, lifetime, now)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        if usage == Usage::ServerAndClient {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        }
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(
            &self.signer.certificate,
            KeyPair::from_pem(&self.signer.key)?,
        )?;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &issuer)?.pem();
        Ok((Pair { certificate, key: key.serialize_pem() }, lifetime - lifetime / 3))
    }
}

fn params(
    subject: &str,
    names: &[String],
    lifetime: Duration,
    now: SystemTime,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (now - CLOCK_SLACK).into();
    params.not_after = (now + lifetime).into();
    Ok(params)
}

/// When the certificate expires, if it goes with its key, is signed by `authority`, and carries
/// exactly these names.
fn expiry(pair: &Pair, authority: &str, names: &[String]) -> Option<SystemTime> {
    let (_, own) = parse_x509_pem(pair.certificate.as_bytes()).ok()?;
    let (_, authority) = parse_x509_pem(authority.as_bytes()).ok()?;
    let (own, authority) = (own.parse_x509().ok()?, authority.parse_x509().ok()?);
    own.verify_signature(Some(authority.public_key())).ok()?;

    let key = KeyPair::from_pem(&pair.key).ok()?;
    let carried =
        own.subject_alternative_name().ok()?.map(|names| names.value.general_names.clone());
    let wanted: Vec<_> = names.iter().map(|name| GeneralName::DNSName(name)).collect();
    let is_sound = *own.public_key().subject_public_key.data == *key.public_key_raw()
        && carried.unwrap_or_default() == wanted;
    is_sound.then(|| own.validity().not_after.to_datetime().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn renew(authority: &Authority, stored: Option<&Pair>, name: &str, day: u32) -> Pair {
        let (names, now) = ([name.to_owned()], SystemTime::now() + DAY * day);
        authority.keep_or_issue(stored.cloned(), &names, Usage::Server, DAY * 90, now).unwrap().0
    }

    #[test]
    fn a_certificate_is_kept_until_it_is_old_or_wrong() {
        let authority = Authority::keep_or_renew(None, SystemTime::now()).unwrap();
        let stranger = Authority::keep_or_renew(None, SystemTime::now()).unwrap();
        let first = renew(&authority, None, "a", 0);
        let wrong_key = Pair { key: stranger.signer.key.clone(), ..first.clone() };

        assert!(renew(&authority, Some(&first), "a", 59) == first);
        assert!(renew(&authority, Some(&first), "a", 61) != first);
        assert!(renew(&authority, Some(&first), "b", 0) != first);
        assert!(renew(&stranger, Some(&first), "a", 0) != first);
        assert!(renew(&authority, Some(&wrong_key), "a", 0) != wrong_key);
    }

    #[test]
    fn a_renewed_authority_vouches_for_what_the_old_one_issued() {
        let after = |years| SystemTime::now() + DAY * 365 * years;
        let old = Authority::keep_or_renew(None, after(0)).unwrap();
        assert!(Authority::keep_or_renew(Some(old.signer.clone()), after(6)).unwrap() == old);

        let new = Authority::keep_or_renew(Some(old.signer.clone()), after(7)).unwrap();
        let issued = renew(&old, None, "a", 0);
        assert!(new != old && renew(&new, Some(&issued), "a", 0) == issued);
    }
}
