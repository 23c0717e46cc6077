// What test_cpp.py asks of <tierline/torch.h>. `train --SCENARIO ARGUMENT...` runs one and prints
// what it saw, or the tierline::Error that ended it. Any other command line is the example's.
#include <ATen/CPUGeneratorImpl.h>
#include <tierline/optim.h>
#include <tierline/torch.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim.h>
#include <torch/utils.h>

#include <cmath>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace scenarios {
namespace {

using Arguments = std::vector<std::string>;

void write(const Arguments& paths) {
  torch::Tensor grid = torch::arange(12.0).view({3, 4});
  const torch::Tensor waves = torch::complex(grid[0], grid[1]);
  c10::Dict<std::int64_t, std::string> names;
  names.insert(-1, "größe \"\n");
  const double infinity = std::numeric_limits<double>::infinity();
  const auto state = tierline::dict({
      {"plain", std::make_tuple(c10::IValue(), true, std::numeric_limits<std::int64_t>::min(),
                                c10::complex<double>(1, -2), c10::Device("cuda:1"))},
      {"floats", std::vector<double>{0.1, 3, -0.0, 5e-324, -infinity, std::nan("")}},
      {"names", names},
      {"grid", grid},
      {"tied", grid},
      {"column", grid.select(1, 2)},
      {"conjugate", waves.conj()},
      {"negated", torch::imag(waves.conj())},
      {"trained", torch::ones({2}, torch::kBFloat16).requires_grad_()},
      {"empty", torch::empty({0, 3})},
      {"undefined", torch::Tensor()},
  });
  const tierline::Saving saving = tierline::save(state, paths.at(0));
  grid.zero_();
  std::cout << saving.get();
}

// Nobody waits for this save.
void copy(const Arguments& paths) { tierline::save(tierline::load(paths.at(0)), paths.at(1)); }

void load_on_cpu(const Arguments& paths) {
  std::cout << tierline::load(paths.at(0), c10::kCPU).toTensor().sum().item<double>();
}

void report(const std::string& name, const std::function<void()>& call) {
  try {
    call();
    std::cout << name << ": accepted\n";
  } catch (const tierline::Error& error) {
    std::cout << name << ": " << error.what() << "\n";
  }
}

void refuse(const Arguments& paths) {
  const auto save = [&](const std::string& name, const c10::IValue& value) {
    const auto state = tierline::dict({{"a", std::make_tuple(0, value)}});
    report(name, [&] { tierline::save(state, paths.at(0)); });
  };
  save("generator", at::detail::getDefaultCPUGenerator());
  save("sparse", torch::eye(2).to_sparse());
  save("meta", torch::empty({2}, torch::kMeta));
  save("binary", "\xff");
  const torch::Tensor freed = torch::ones({2});
  freed.storage().set_nbytes(0);
  save("freed", freed);
  const c10::impl::GenericList cycle(c10::AnyType::get());
  cycle.push_back(cycle);
  save("cycle", cycle);
  cycle.clear();

  report("step", [&] { tierline::Checkpoints(paths.at(0)).save(1, -1); });
  report("unwritable", [&] { tierline::save(1, paths.at(1)).get(); });
  report("absent", [&] { tierline::load(paths.at(0)); });

  torch::nn::Linear layer(2, 3);
  const auto fit = [&](const std::string& name, const torch::nn::Linear& other) {
    report(name, [&] { tierline::load_state_dict(*layer, tierline::state_dict(*other)); });
  };
  fit("shape", torch::nn::Linear(2, 4));
  fit("missing", torch::nn::Linear(torch::nn::LinearOptions(2, 3).bias(false)));
  torch::optim::Adam adam(layer->parameters());
  report("kind", [&] {
    tierline::load_state_dict(adam,
                              tierline::state_dict(torch::optim::SGD(layer->parameters(), 1)));
  });
  report("count", [&] {
    tierline::load_state_dict(adam, tierline::state_dict(torch::optim::Adam({layer->bias})));
  });
}

template <typename Optimizer>
struct Job {
  template <typename Options>
  explicit Job(const Options& options) : optimizer(model->parameters(), options) {}

  void train(const torch::Tensor& inputs, int steps) {
    for (int step = 0; step < steps; ++step) {
      optimizer.step([&] {
        optimizer.zero_grad();
        torch::Tensor loss = (model->forward(inputs) - inputs.sin()).square().mean();
        loss.backward();
        return loss;
      });
    }
  }

  [[nodiscard]] c10::IValue state() const {
    return tierline::dict(
        {{"model", tierline::state_dict(*model)}, {"optimizer", tierline::state_dict(optimizer)}});
  }

  torch::nn::Sequential model{torch::nn::Linear(torch::nn::LinearOptions(4, 4).bias(false)),
                              torch::nn::BatchNorm1d(4)};
  Optimizer optimizer;
};

// The job that resumes has other weights, another rate and a step of its own behind it.
template <typename Optimizer, typename Options>
void resume_with(const std::filesystem::path& folder, Options options) {
  const torch::Tensor inputs = torch::randn({8, 4});
  for (const int steps : {0, 2}) {
    const std::filesystem::path place = folder / std::to_string(steps);
    Job<Optimizer> unbroken(options.lr(0.01));
    unbroken.train(inputs, steps);
    tierline::save(unbroken.state(), place / "middle");
    unbroken.train(inputs, 2);
    tierline::save(unbroken.state(), place / "unbroken");

    Job<Optimizer> resumed(options.lr(0.5));
    resumed.train(inputs, 1);
    const auto state = tierline::load(place / "middle").toGenericDict();
    tierline::load_state_dict(*resumed.model, state.at("model"));
    tierline::load_state_dict(resumed.optimizer, state.at("optimizer"));
    resumed.train(inputs, 2);
    tierline::save(resumed.state(), place / "resumed").get();
  }
}

void resume(const Arguments& paths) {
  namespace optim = torch::optim;
  const std::filesystem::path folder = paths.at(0);
  torch::manual_seed(0);
  resume_with<optim::Adagrad>(folder / "adagrad", optim::AdagradOptions());
  resume_with<optim::Adam>(folder / "adam", optim::AdamOptions().amsgrad(true));
  resume_with<optim::LBFGS>(folder / "lbfgs", optim::LBFGSOptions().max_iter(2));
  resume_with<optim::RMSprop>(folder / "rmsprop", optim::RMSpropOptions().centered(true));
  resume_with<optim::SGD>(folder / "sgd", optim::SGDOptions(1).momentum(0.9));
}

// Saves where libtorch's optimizer and ours take a weight, and where ours takes one in 16 bits.
template <typename Stock, typename Options>
void compare(const std::filesystem::path& folder, const Options& options) {
  using Ours = tierline::optim::OnHost<Stock>;
  const torch::Tensor values = torch::randn({4, 200'000}).to(torch::kBFloat16);
  const auto weight = [&](torch::ScalarType type) {
    return std::vector{values[0].to(type, false, true).requires_grad_()};
  };
  const auto step = [&](torch::optim::Optimizer& optimizer, int number, bool clip = false) {
    torch::Tensor& trained = optimizer.param_groups()[0].params()[0];
    const torch::Tensor gradient = values[number].to(trained.scalar_type());
    trained.mutable_grad() = clip ? gradient / gradient.norm() : gradient;
    optimizer.step();
    return trained.detach();
  };
  Stock stock(weight(torch::kFloat), options);
  Ours single(weight(torch::kFloat), options);
  Ours half(weight(torch::kBFloat16), options);
  single.max_grad_norm = half.max_grad_norm = 1;
  for (const int number : {1, 2}) {
    step(stock, number, true);
    step(single, number);
    step(half, number);
    tierline::load_state_dict(half, tierline::state_dict(half));
  }
  // Each goes on with the other's state.
  const c10::IValue stock_state = tierline::state_dict(stock);
  tierline::load_state_dict(stock, tierline::state_dict(single));
  tierline::load_state_dict(single, stock_state);
  tierline::save(tierline::dict({{"stock", step(stock, 3, true)},
                                 {"single", step(single, 3)},
                                 {"half", step(half, 3)},
                                 {"state", tierline::state_dict(half)},
                                 {"norm", single.grad_norm},
                                 {"values", values}}),
                 folder)
      .get();
}

void host_optimizers(const Arguments& paths) {
  namespace optim = torch::optim;
  const std::filesystem::path folder = paths.at(0);
  compare<optim::Adam>(folder / "adam", optim::AdamOptions(0.1).weight_decay(0.1).amsgrad(true));
  compare<optim::AdamW>(folder / "adamw", optim::AdamWOptions(0.1).betas({0.8, 0.9}));
  compare<optim::SGD>(folder / "sgd", optim::SGDOptions(9).momentum(0.9).dampening(0.5));
  const torch::Tensor wide = torch::ones(3, torch::kDouble).requires_grad_();
  wide.sum().backward();
  tierline::optim::SGD({wide}, optim::SGDOptions(1)).step();
}

}  // namespace
}  // namespace scenarios

// The names are those of the linker's --wrap.
int example_main(int argc, char** argv) asm("__real_main");
int scenarios_main(int argc, char** argv) asm("__wrap_main");

int scenarios_main(int argc, char** argv) {
  const std::map<std::string, void (*)(const scenarios::Arguments&)> known = {
      {"--write", scenarios::write},
      {"--copy", scenarios::copy},
      {"--load-on-cpu", scenarios::load_on_cpu},
      {"--host-optimizers", scenarios::host_optimizers},
      {"--refuse", scenarios::refuse},
      {"--resume", scenarios::resume}};
  if (argc < 2 || !known.contains(argv[1])) return example_main(argc, argv);
  try {
    known.at(argv[1])({argv + 2, argv + argc});
    return 0;
  } catch (const tierline::Error& error) {
    std::cout << error.what();
    return 1;
  }
}
