use topicmesh_resources::Manifest;

const HEAD: &str = "apiVersion: topicmesh.io/v1alpha1\nkind: MulticastAddress\n";

fn address(spec: &str) -> String {
    format!("{HEAD}metadata: {{name: prices}}\nspec: {spec}\n")
}

fn subscription(metadata: &str, spec: &str) -> String {
    let head = HEAD.replace("MulticastAddress", "DurableSubscription");
    format!("{head}metadata: {{name: audit{metadata}}}\nspec: {spec}\n")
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
        ("{shards: three}", "spec.shards is \"three\", but must be a whole number"),
        ("{shards: -1}", "spec.shards is -1, but must be at least 0"),
        ("{shards: 33}", "spec.shards is 33, but must be at most 32"),
        ("{shards: 2, copies: 3}", "lower copies to 2 or raise shards to 3"),
        ("{storage: {size: 10GB}}", "spec.storage.size: \"10GB\" is not a size"),
        ("{storage: {size: 1Mi}}", "spec.storage.size is 1Mi, but must be from 64Mi to 1Pi"),
        ("{limits: {maxMessageSize: 1Gi}}", "must be from 1Ki to 128Mi"),
        (
            "{storage: {size: 64Mi}, limits: {maxMessageSize: 17Mi}}",
            "needs spec.storage.size to be at least 68Mi",
        ),
        (
            "{resources: {limits: {memory: 256Mi}}, limits: {maxMessageSize: 32Mi}}",
            "needs spec.resources.limits.memory to be at least 480Mi",
        ),
        ("{resources: {limits: {memory: 32Mi}}}", "memory is 32Mi, but must be from 64Mi"),
        ("{limits: {maxLag: 11Gi}}", "must be from 1Mi to 10Gi"),
        ("{limits: {consumerTimeout: 0s}}", "must be at least 1s; leave it out for no limit"),
        ("{limits: {consumerTimeout: -1h}}", "must be at least 1s"),
        ("{limits: {consumerTimeout: soon}}", "spec.limits.consumerTimeout"),
        ("{deadLetters: {backoff: {maxMs: 5}}}", "initialMs is 1000 but maxMs is 5"),
        (
            "{lastValue: {missingKey: Drop}}",
            "missingKey is \"Drop\", but must be Reject or Deliver",
        ),
        ("{users: [{name: admin, passwordSecretRef: {name: a}}]}", "\"admin\" is taken"),
        ("", "`spec: {}` is the least"),
    ] {
        let problem = problem(&address(spec));
        assert!(problem.starts_with("MulticastAddress/prices: "), "{problem}");
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_named_in_the_words_of_yaml() {
    for (spec, expected) in [
        ("{shards: '3'}", "a whole number, without quotes"),
        ("{shards: 2.5}", "spec.shards is 2.5, but must be a whole number"),
        ("{storage: 10Gi}", "spec.storage is \"10Gi\", but must be a mapping"),
        ("{lastValue: true}", "spec.lastValue is true, but must be a mapping"),
        ("{users: {name: ada}}", "spec.users is a mapping, but must be a list"),
        ("{users: [{name: ada}]}", "spec.users[0].passwordSecretRef is missing"),
        ("{users: [null]}", "spec.users[0] is empty, but must be a mapping"),
        ("{lastValue: {allowDurable: yes}}", "must be true or false"),
        ("{pods: {labels: {version: 2}}}", "spec.pods.labels.version is 2, but must be text"),
        ("{resources: {limits: {cpu: 0.5}}}", "put a fraction in quotes"),
        (
            "{pods: {topologySpreadConstraints: [{maxSkew: 99999999999}]}}",
            "maxSkew is 99999999999, but must be at most 2147483647",
        ),
        ("[]", "spec is a list, but must be a mapping"),
    ] {
        assert!(problem(&address(spec)).contains(expected), "{}", problem(&address(spec)));
    }
}

#[test]
fn a_syntax_error_names_its_usual_cause() {
    for (spec, expected) in [
        ("\n\tshards: 3", "line 5 has a tab"),
        ("\n  shards: 3\n\tcopies: 2", "line 6 has a tab"),
        ("\n  image: *.eu", "line 5 has a value that starts with *"),
        ("\n  image: *eu", "line 5 has a value that starts with *"),
        ("\n  users: [{publish: [*]}]", "line 5 has a value that starts with *"),
        ("{}\n```", "line 5 is a Markdown fence"),
        ("\n  shards:\u{a0}3\n  copies: 2", "line 5 has a no-break space"),
        ("{shards: 99999999999999999999999}", "line 4 has a number that is too large"),
        ("{deadLetters: {maxRows: .inf}}", "write a number"),
        ("\n  image: @sha256", "line 5 has a value that starts with '@'"),
        ("\n  shards: {{ .Values.shards }}", "fill in any {{ template }}"),
    ] {
        assert!(problem(&address(spec)).contains(expected), "{}", problem(&address(spec)));
    }
}

#[test]
fn an_empty_section_is_not_silently_off() {
    for (spec, path) in [
        ("\n  lastValue:", "spec.lastValue"),
        ("\n  networkPolicy:", "spec.networkPolicy"),
        ("\n  deadLetters:\n    backoff:", "spec.deadLetters.backoff"),
        ("{networkPolicy: {clients: [{namespaceSelector: null}]}}", "[0].namespaceSelector"),
    ] {
        let problem = problem(&address(spec));
        assert!(
            problem.contains(&format!("{path} is empty")) && problem.contains(": {}`"),
            "{problem}"
        );
    }
    for (rest, expected) in [
        ("bindings:", "spec.bindings is empty"),
        ("bindings:\n    - routingKey: #.eu", "routingKey is empty"),
    ] {
        let problem = problem(&subscription("", &format!("\n  address: prices\n  {rest}")));
        assert!(problem.contains(expected), "{problem}");
    }
    let harmless = address("{pods: null, limits: null, tls: null, service: null, image: null}");
    Manifest::parse(harmless.as_bytes()).unwrap();
}

#[test]
fn a_quantity_in_the_wrong_unit_is_refused() {
    for (resources, expected) in [
        ("limits: {memory: 512m}", "limits.memory is \"512m\", which means thousandths of a byte"),
        ("limits: {memory: 512}", "too few bytes"),
        ("limits: {memory: 512MB}", "not a quantity"),
        ("requests: {ephemeral-storage: 100m}", "thousandths of a byte"),
        ("requests: {cpu: 500M}", "that many cores"),
        ("requests: {cpu: 500}", "that many cores"),
        ("requests: {memroy: 1Gi}", "requests.memroy is not a known resource"),
        ("requests: {memory: 2Gi}, limits: {memory: 1G}", "requests.memory is more than its limit"),
    ] {
        for field in ["resources", "forwarderResources"] {
            let problem = problem(&address(&format!("{{{field}: {{{resources}}}}}")));
            assert!(
                problem.contains(&format!("spec.{field}.")) && problem.contains(expected),
                "{problem}"
            );
        }
    }
    let sound =
        "{resources: {requests: {cpu: 500m, memory: '1e9'}, limits: {cpu: 2, memory: 1.5Gi}}}";
    Manifest::parse(address(sound).as_bytes()).unwrap();
}

#[test]
fn a_subscription_must_suit_the_addresses_beside_it() {
    let mistyped = subscription("", "{address: pricse}");
    Manifest::parse(mistyped.as_bytes()).expect("its address may exist already");
    let in_shop = address("{}").replace("prices", "prices, namespace: shop");
    let bound = subscription("", "{address: prices, bindings: [{}]}");
    for (address, subscription, expected) in [
        (address("{}"), mistyped, "spec.address is \"pricse\", but this file defines only prices"),
        (in_shop, subscription(", namespace: shpo", "{address: prices}"), "which is shop"),
        (address("{lastValue: {}}"), bound, "lastValue.allowDurable"),
    ] {
        let problem = problem(&format!("{subscription}---\n{address}"));
        assert!(
            problem.starts_with("DurableSubscription/audit") && problem.contains(expected),
            "{problem}"
        );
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
