/** Where something is in the API. Every part is escaped when the URL is made. */
export interface Route {
  readonly path: readonly string[];
  readonly project?: string;
  readonly target?: string;
  readonly query?: Readonly<Record<string, string>>;
}

export function below(route: Route, ...path: string[]): Route {
  return { ...route, path: [...route.path, ...path] };
}

export function pathOf({ path }: Route): string {
  return ['/1.0', ...path.map(encodeURIComponent)].join('/');
}

/** For the URLs that the server sends. */
export function routeOf(text: string): Route {
  const { pathname, searchParams } = new URL(text, 'http://lxd');
  return {
    path: pathname.split('/').slice(2).map(decodeURIComponent),
    project: searchParams.get('project') ?? undefined,
  };
}
