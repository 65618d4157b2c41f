FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# With the whole workspace selected, the dependencies have the features that they are tested with.
RUN cargo build --release --locked --workspace --bin topicmesh

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/topicmesh /usr/local/bin/topicmesh
# By number, so that the kubelet can tell that it is not root.
USER 65532:65532
WORKDIR /home/nonroot
EXPOSE 5672 15672
ENTRYPOINT ["/usr/local/bin/topicmesh"]
# For development, in place of RabbitMQ's image. Pods give their own arguments.
CMD ["up", "--bind", "::"]
