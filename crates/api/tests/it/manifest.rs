use topicmesh_api::Manifest;

const HEAD: &str = "apiVersion: topicmesh.io/v1alpha1\nkind: MulticastAddress\n";

fn address(spec: &str) -> String {
    format!("{HEAD}metadata: {{name: prices}}\nspec: {spec}\n")
}

fn problem(text: &str) -> String {
    Manifest::parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn manifests_load_as_people_save_them() {
    let yaml = address("{shards: 3} # three");
    let json = "{\n\t\"apiVersion\": \"topicmesh.io/v1alpha1\", \"kind\": \"MulticastAddress\",\n\t\
                \"metadata\": {\"name\": \"prices\"}, \"spec\": {\"shards\": 3}}";
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";
    let files = [
        format!("# a comment\n---\n{namespace}---\n---\n{yaml}---\n").into_bytes(),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{yaml}  \nstatus: {{anything: 1}}\n").into_bytes(),
        address("{shards: 3, storage: null}").into_bytes(),
        json.into(),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{json}]}}"#).into_bytes(),
    ];
    for file in files {
        let manifest = Manifest::parse(&file).unwrap();
        assert_eq!(manifest.address().unwrap().spec.shards, 3);
    }
}

#[test]
fn a_bad_field_is_named_with_its_path() {
    for (spec, expected) in [
        ("{storage: {szie: 1Gi}}", "spec.storage.szie is not a known field; did you mean size?"),
        ("{replicas: 3}", "spec.replicas is not a known field; the fields here are copies,"),
        ("{pods: {tolerations: [{kye: a}]}}", "spec.pods.tolerations[0].kye is not a known"),
        ("{shards: three}", "spec.shards: invalid type"),
        ("{shards: -1}", "spec.shards is -1, but must be at least 0"),
        ("{shards: 33}", "spec.shards is 33, but must be at most 32"),
        ("{shards: 2, copies: 3}", "lower copies to 2 or raise shards to 3"),
        ("{storage: {size: 10GB}}", "spec.storage.size: \"10GB\" is not a size"),
        ("{storage: {size: 1Mi}}", "spec.storage.size is 1Mi, but must be from 64Mi to 1Pi"),
        ("{limits: {maxMessageSize: 1Gi}}", "must be from 1Ki to 128Mi"),
        ("{limits: {maxLag: 11Gi}}", "must be from 1Mi to 10Gi"),
        ("{deadLetters: {backoff: {maxMs: 5}}}", "initialMs is 1000 but maxMs is 5"),
        ("{lastValue: {missingKey: Drop}}", "spec.lastValue.missingKey: unknown variant"),
        ("{users: [{name: admin, passwordSecretRef: {name: a}}]}", "\"admin\" is taken"),
        ("", "`spec: {}` is the least"),
    ] {
        let problem = problem(&address(spec));
        assert!(problem.starts_with("MulticastAddress/prices: "), "{problem}");
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_file_that_is_no_manifest_is_refused_with_the_reason() {
    let good = address("{}");
    for (text, expected) in [
        ("", "holds no MulticastAddress"),
        ("a: [", "is not valid YAML"),
        ("just words", "document 1: has no kind"),
        (&good.replace("v1alpha1", "v2"), "use topicmesh.io/v1alpha1"),
        (&good.replace("MulticastAddress", "MulticastAdress"), "use MulticastAddress or"),
        (&good.replace("name:", "nmae:"), "metadata.nmae is not a known field"),
        (&good.replace("prices", "Prices"), "lower-case"),
        (&format!("{good}---\n{good}"), "appears twice"),
    ] {
        assert!(problem(text).contains(expected), "{}", problem(text));
    }
}

#[test]
fn printed_defaults_load_again_and_stay_text() {
    let text = address("{shards: 3, lastValue: {keyHeader: 'no'}}");
    let printed = Manifest::parse(text.as_bytes()).unwrap().to_yaml();
    for line in ["copies: 2", "size: 10Gi", "maxLag: 2560Mi", "keyHeader: 'no'"] {
        assert!(printed.contains(line), "{printed}");
    }
    assert_eq!(Manifest::parse(printed.as_bytes()).unwrap().to_yaml(), printed);
}

#[test]
fn passwords_come_from_secrets_in_the_same_file() {
    let text = address("{users: [{name: ada, passwordSecretRef: {name: ada}}]}")
        + "---\n{apiVersion: v1, kind: Secret, metadata: {name: ada}, data: {password: aGk=}}";
    let manifest = Manifest::parse(text.as_bytes()).unwrap();
    let reference = &manifest.address().unwrap().spec.users[0].password_secret_ref;
    assert_eq!(manifest.password(reference).unwrap(), b"hi");
}
