import { dirname } from 'node:path';
import type { Evaluation, Resource } from '../../manifest/eval/evaluation.ts';
import { type Copies, type Copy, repeat } from '../../manifest/eval/repetition.ts';
import { asManifestError } from '../../manifest/eval/tracker.ts';
import { evaluate } from '../../manifest/expr/evaluate.ts';
import type { Names } from '../../manifest/expr/interpreter.ts';
import { LIMITS, tooManyInstances } from '../../manifest/limits.ts';
import type { ProviderDeclaration } from '../../manifest/load/declarations.ts';
import { decode } from '../../manifest/schema/decode.ts';
import { isSecretField } from '../../manifest/schema/secret-fields.ts';
import { childOf, shapeOf } from '../../manifest/schema/walk.ts';
import { locate } from '../../manifest/yaml/node.ts';
import { isWithin, normaliseAddress } from '../../model/address.ts';
import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import type { Place } from '../../model/source-location.ts';
import { hasUnknown, isList, Secret, UNKNOWN, Unknown, type Value } from '../../model/value.ts';
import type { Driver } from '../../sdk/index.ts';
import type { Connection } from '../../state/records.ts';
import { UserError } from '../../util/errors.ts';
import { cached, type JsonObject, mapValues } from '../../util/json.ts';
import { suggest } from '../../util/suggest.ts';
import { type Catalog, driverOf } from './catalog.ts';

export interface Provider {
  readonly connection: Connection;
  /** Includes the credentials, which `connection.settings` does not. */
  readonly settings: JsonObject;
}

/**
 * Takes the place of a connection that is unknown or invalid, so that the rest of the manifest can be checked. Its
 * endpoint equals that of no other provider.
 */
function placeholderConnection(provider: string, driver: string): Connection {
  return { provider, driver, endpoint: `?${provider}`, settings: {}, declared: true };
}

/** The values of the settings that the driver's schema calls secret. */
export function credentialsIn(driver: Driver, settings: JsonObject): unknown[] {
  return Object.entries(settings).flatMap(([name, value]) =>
    isSecretField(childOf(driver.settings, name)) ? [value] : [],
  );
}

/** A connection is stored in the state, so its credentials are dropped even if the driver asks to remember them. */
function withoutCredentials(driver: Driver, settings: JsonObject): JsonObject {
  return Object.fromEntries(
    Object.entries(settings).filter(([name]) => !isSecretField(childOf(driver.settings, name))),
  );
}

function instanceAddresses({ keys }: ProviderDeclaration, found: Copies | undefined): Value {
  if (!found || found.undecided) return UNKNOWN;
  if (!keys.for_each) return found.copies[0]?.address ?? null;
  return Object.fromEntries(found.copies.map(({ key, address }) => [key, address]));
}

/**
 * The project's providers: those that the manifest declares, and each driver's default, which the environment
 * configures.
 */
export class Providers {
  private readonly declared = new Map<string, Provider>();
  private readonly defaults = new Map<string, Provider>();
  private preferred: readonly Provider[] = [];
  private readonly addresses = new Map<string, Value>();
  /** The provider declarations whose instances could not be listed. */
  private readonly undecided: string[] = [];

  constructor(
    private readonly evaluation: Evaluation,
    private readonly catalog: Catalog,
    private readonly diagnostics: Diagnostics,
  ) {
    const { manifest, lenient = false } = evaluation.inputs;
    const attempt = <T>(work: () => T) => diagnostics.attempt(() => asManifestError(work));
    for (const declaration of manifest.providers.values()) {
      const driver = catalog.findDriver(declaration.driver);
      const found = attempt(() => repeat(declaration, declaration.name, evaluation.root.names, lenient));
      if (!driver || !found || found.undecided) this.undecided.push(declaration.name);
      this.addresses.set(declaration.name, instanceAddresses(declaration, found));
      if (!driver) continue;
      if (this.declared.size + (found?.copies.length ?? 0) > LIMITS.instances)
        throw tooManyInstances(declaration.place);
      for (const copy of found?.copies ?? []) {
        const provider = attempt(() => this.configure(declaration, copy, driver));
        this.declared.set(
          copy.address,
          provider ?? { connection: placeholderConnection(copy.address, driver.name), settings: {} },
        );
      }
    }
  }

  private configure(declaration: ProviderDeclaration, { address, names }: Copy, driver: Driver): Provider | undefined {
    const { fields, place } = declaration;
    const values = Object.fromEntries([...fields].map(([name, { value }]) => [name, evaluate(value, names)]));
    let valid = true;
    const { value } = decode(driver.settings, values, {
      what: `provider ${address}`,
      neighbours: ['driver', 'for_each', 'when'],
      directory: dirname(place.file.path),
      root: this.evaluation.runtime.directory,
      report: ({ path, message, remedy, inKey }) => {
        valid = false;
        this.diagnostics.error(
          message,
          locate({ type: 'map', entries: fields, place }, path, inKey ? 'key' : 'value'),
          remedy,
        );
      },
    });
    const unknown = Object.keys(value).find((name) => hasUnknown(value[name]));
    if (!valid || (unknown && this.evaluation.inputs.lenient)) return undefined;
    if (unknown) {
      throw new ManifestError(
        `${unknown} is not known until apply, but connection settings must be known at plan`,
        fields.get(unknown)?.value.place,
        'Make what it depends on in a project of its own, and pass the value in as a variable.',
      );
    }
    return this.locate(address, driver, value as JsonObject, place);
  }

  private locate(provider: string, driver: Driver, settings: JsonObject, place: Place | undefined): Provider {
    try {
      const { endpoint, remember } = driver.locate(settings);
      const stored = withoutCredentials(driver, remember);
      return { connection: { provider, driver: driver.name, endpoint, settings: stored, declared: !!place }, settings };
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      // `validate` must work without the environment variables of a real run.
      if (this.evaluation.inputs.lenient) return { connection: placeholderConnection(provider, driver.name), settings };
      throw new ManifestError(`provider ${provider}: ${error.message}`, place, error.remedy);
    }
  }

  private fromEnvironment(name: string): Provider {
    const driver = this.catalog.driver(name);
    return cached(this.defaults, name, () =>
      this.locate(name, driver, driver.settings.parse({}) as JsonObject, undefined),
    );
  }

  all(): Provider[] {
    return [...this.declared.values()];
  }

  /** Whether the manifest gives a provider a secret setting. */
  hasCredential(): boolean {
    return this.all().some(
      ({ connection, settings }) => credentialsIn(this.catalog.driver(connection.driver), settings).length > 0,
    );
  }

  /** The provider that now has the name of a stored connection, if there is one. It may point at another host. */
  successorOf({ provider, driver, declared }: Connection): Provider | undefined {
    const found = this.declared.get(provider);
    if (found) return found.connection.driver === driver ? found : undefined;
    return declared ? undefined : this.fromEnvironment(driver);
  }

  /** For an earlier manifest: these give the settings for their hosts, since its credentials may be out of date. */
  prefer(providers: readonly Provider[]): void {
    this.preferred = providers;
  }

  /** The settings to connect with: those of a current provider for the same host, or else the stored ones. */
  settingsFor(connection: Connection): JsonObject {
    const preferred = this.preferred.find((other) => other.connection.provider === connection.provider);
    const candidates = [
      preferred,
      this.declared.get(connection.provider),
      this.defaults.get(connection.provider),
      ...this.all(),
    ];
    const match = candidates.find((candidate) => candidate && sameHost(candidate.connection, connection));
    const { runtime } = this.evaluation;
    const { settings: schema } = this.catalog.driver(connection.driver);
    return mapValues(match?.settings ?? connection.settings, (value, name) => {
      const field = childOf(schema, name);
      const isPath = field && shapeOf(field).role?.type === 'projectPath';
      return isPath ? runtime.pathFrom(runtime.directory, String(value)) : value;
    });
  }

  /** The connection that a resource is to use. */
  choose(resource: Resource): Connection {
    const connection = this.nearestProvider(resource);
    // If it is unknown whether the resource exists, it gets a host of its own. Otherwise two resources with opposite
    // `when` conditions would be reported as claiming the same name.
    const conditional = resource.lineage().find((instance) => instance.conditionUnknown);
    return conditional ? placeholderConnection(conditional.address, connection.driver) : connection;
  }

  /**
   * Puts provider keys in scope for the `provider` key. Each evaluates to its address, or to a map of its instances'
   * addresses.
   */
  private withProviderKeys(names: Names): Names {
    return { ...names, lookup: (name) => names.lookup(name) ?? this.addresses.get(name) };
  }

  /**
   * Uses the nearest `provider` key that names a provider of the resource's driver, on the resource or on a module
   * around it. Without one, uses the driver's default.
   */
  private nearestProvider(resource: Resource): Connection {
    const driver = driverOf(resource.declaration.kind);
    for (const instance of resource.lineage()) {
      const node = instance.declaration.keys.provider;
      const value = node ? evaluate(node, this.withProviderKeys(instance.names)) : null;
      for (const item of !node || value === null ? [] : isList(value) ? value : [value]) {
        const connection =
          item instanceof Unknown ? this.unknown(resource, node?.place) : this.named(item, driver, node?.place);
        if (connection.driver === driver) return connection;
        if (instance !== resource) continue;
        const message = `provider ${connection.provider} is for ${connection.driver}, not ${driver}`;
        throw new ManifestError(message, node?.place, `Choose one whose driver is ${driver}.`);
      }
    }
    const choices = this.all().filter(({ connection }) => connection.driver === driver);
    const chosen = this.declared.get(driver) ?? (choices.length === 1 ? choices[0] : undefined);
    // While a provider's instances are unknown, so is the default.
    const isUndecided = (name: string) => this.evaluation.inputs.manifest.providers.get(name)?.driver === driver;
    if (!chosen && this.undecided.some(isUndecided)) return placeholderConnection(driver, driver);
    if (chosen || choices.length === 0) return (chosen ?? this.fromEnvironment(driver)).connection;
    const names = choices.map(({ connection }) => connection.provider).join(', ');
    throw new ManifestError(
      `there are several ${driver} providers`,
      resource.declaration.place,
      `Add "provider:" with one of ${names}.`,
    );
  }

  private unknown(resource: Resource, place: Place | undefined): Connection {
    if (this.evaluation.inputs.lenient)
      return placeholderConnection(resource.address, driverOf(resource.declaration.kind));
    const message = 'provider is not known until apply, but connections must be known at plan';
    throw new ManifestError(message, place, 'Derive it from variables or instance keys.');
  }

  private named(value: unknown, driver: string, place: Place | undefined): Connection {
    if (typeof value !== 'string') {
      const message = value instanceof Secret ? 'provider cannot be sensitive' : 'provider must be text';
      throw new ManifestError(message, place, 'Write its key, as in lab or hosts["a"].');
    }
    const name = normaliseAddress(value);
    const found = this.declared.get(name);
    if (found) return found.connection;
    if (this.undecided.some((key) => isWithin(name, key))) return placeholderConnection(name, driver);
    if (name === driver) return this.fromEnvironment(driver).connection;
    throw new ManifestError(`there is no provider ${name}`, place, suggest(name, this.declared.keys()));
  }
}

/** A key that is equal for all connections to one host. */
export function hostOf({ driver, endpoint }: Connection): string {
  return `${driver} ${endpoint}`;
}

export function sameHost(a: Connection, b: Connection): boolean {
  return a.driver === b.driver && a.endpoint === b.endpoint;
}
